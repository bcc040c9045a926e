#pragma once

#include "plan/placement.hpp"

namespace gantry::planner {

/// How an assignment violates a constraint.
struct ConstraintViolation {
  Tristate satisfied = Tristate::yes;
  /// The GPU pairs that cause `satisfied`, each in the violating direction.
  std::vector<std::pair<int, int>> pairs;
  /// The GPUs whose peer count causes `satisfied`.
  std::vector<int> over_peer_limit;
  const Endpoint* missing = nullptr;
};

/// Checks an assignment against constraints, independently of the search. Only this check can pass a plan.
class AssignmentChecker {
 public:
  AssignmentChecker(const Fabric& fabric, const Assignment& assignment)
      : fabric_(&fabric), assignment_(&assignment), peers_(fabric.size(), GpuSet(fabric.size())) {}

  /// Unless `constraint` is violated, its peers count toward the peer limit of later constraints.
  ConstraintViolation add(const LinkConstraint& constraint);

 private:
  const Fabric* fabric_;
  const Assignment* assignment_;
  Relation peers_;
};

}  // namespace gantry::planner
