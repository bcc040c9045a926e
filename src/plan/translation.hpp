#pragma once

#include "plan/placement.hpp"

#include <deque>

namespace gantry::planner {

/// Translates a `Task` with fixed group sizes to a `Problem`, and solutions back to assignments.
class Translation {
 public:
  /// The pairs of `soft_constraints` become near roles. If `budget` is exhausted, the problem is incomplete
  /// and must not be used.
  Translation(Fabric& fabric, const Task& task, std::vector<Span> spans,
              std::optional<std::span<const LinkConstraint>> soft_constraints, Budget& budget);

  const Problem& problem() const { return problem_; }
  Solution to_solution(const Assignment& assignment) const;
  Assignment to_assignment(const Solution& solution) const;

 private:
  /// The symmetries of a group's members that the constraints leave.
  struct Shape {
    std::uint64_t constrained_pairs = 0;
    bool ordered = false;            ///< By a ring or a line: each member has its own role.
    bool anchored = false;           ///< Some member is distinguished, so a ring cannot be rotated.
    bool swappable = true;           ///< No replica is distinguished.
    bool has_internal_link = false;  ///< The group has a `within` link.
    std::vector<bool> named;         ///< Members that have their own role.
  };

  void analyze(const LinkConstraint& constraint);
  std::vector<std::size_t> get_fill_order() const;
  void add_units(std::size_t group, const GpuSet& candidates);
  void keep_listed_order(std::size_t group);
  void add_role_constraints(const LinkConstraint& constraint);
  void add_soft_constraints(std::span<const LinkConstraint> soft_constraints);
  void limit_peers();

  /// Calls `visit` with each pair of roles that `constraint` relates, possibly more than once.
  template <class Visit>
  void for_each_role_pair(const LinkConstraint& constraint, Visit visit);

  Fabric& fabric_;
  const Task& task_;
  Budget& budget_;
  std::vector<Span> spans_;
  std::vector<Shape> shapes_;
  std::vector<int> role_of_;               ///< Of each member.
  std::vector<std::vector<int>> members_;  ///< Of each role.
  std::vector<std::size_t> group_of_;      ///< Of each role.
  std::vector<GpuSet> peers_;              ///< For each role, the roles with peer access to or from it.
  std::deque<Relation> orders_;
  Problem problem_;
};

}  // namespace gantry::planner
