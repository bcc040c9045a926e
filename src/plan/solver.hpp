#pragma once

#include "plan/assignment_checker.hpp"

#include <set>

namespace gantry::planner {

/// Runs all the searches of one plan within one budget.
class Solver {
 public:
  Solver(Fabric& fabric, std::vector<Request> requests, const std::vector<LinkConstraint>& constraints);

  /// An assignment that satisfies all constraints or, failing that, as many as possible in file order, while
  /// it approximates the rest. Reports the groups that cannot be placed.
  Assignment solve(Report& report);

  /// Whether `constraint` is unmet only because the budget was exhausted.
  bool is_undecided(const LinkConstraint& constraint) const { return undecided_.contains(&constraint); }

  /// Solves `constraint` alone, with only the groups that it names, after applying `change` to the request of
  /// its first group.
  template <class Change>
  std::optional<Assignment> solve_in_isolation(const LinkConstraint& constraint, Change change) {
    if (is_exhausted()) return std::nullopt;
    std::vector<Request> requests = isolate_requests(constraint);
    change(requests[constraint.from.group]);
    return run_search({requests, {&constraint}, Tristate::unknown}, hint_budget_divisor).found;
  }

  /// The pairs that may meet `requirement` in both directions.
  const Relation& get_relation(const LinkRequirement& requirement);

  bool is_exhausted() const { return remaining_steps_ <= 0; }
  const std::vector<Request>& requests() const { return requests_; }

 private:
  struct SearchResult {
    std::optional<Assignment> found;
    bool is_undecided = false;
  };
  /// Divides the step budget of a search that only computes a hint.
  static constexpr int hint_budget_divisor = 8;

  SearchResult run_search(const Task& task, int budget_divisor = 1);
  bool has_unknown_facts(const Task& task);
  Assignment place_groups(Report& report);
  Assignment find_partial_assignment(Task& task, const SearchResult& full_result, Report& report);
  std::vector<Request> isolate_requests(const LinkConstraint& constraint);

  Fabric& fabric_;
  std::vector<Request> requests_;
  const std::vector<LinkConstraint>& constraints_;
  std::int64_t steps_per_search_;
  std::int64_t remaining_steps_;
  std::set<const LinkConstraint*> undecided_;
};

}  // namespace gantry::planner
