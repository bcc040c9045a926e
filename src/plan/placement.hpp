#pragma once

#include "plan/link_constraint.hpp"
#include "plan/selection.hpp"

namespace gantry::planner {

/// The GPU of each member of each group.
struct Assignment {
  std::vector<Span> spans;  ///< For each group, into `gpus`. A group that got none has size 0.
  std::vector<int> gpus;
};

/// The input of a search: assign GPUs to `requests` such that `constraints` hold.
struct Task {
  const std::vector<Request>& requests;
  std::vector<const LinkConstraint*> constraints;
  Tristate threshold = Tristate::yes;  ///< `unknown` treats unknown facts as satisfied.
};

/// Any assignment that satisfies `task`. An empty result means that none exists, unless `budget` is
/// exhausted.
std::optional<Assignment> find_assignment(Fabric& fabric, const Task& task, Budget& budget);

/// The assignment that satisfies `task`, has `start`'s group sizes, and minimizes the distance over the pairs
/// of `all_constraints`.
Assignment refine(Fabric& fabric, const Task& task, const std::vector<LinkConstraint>& all_constraints,
                  const Assignment& start, Budget& budget);

}  // namespace gantry::planner
