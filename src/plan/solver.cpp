#include "plan/solver.hpp"

#include <algorithm>
#include <deque>
#include <utility>

namespace gantry::planner {
namespace {

// One search gets a fixed number of steps, plus enough to visit each pair of a large node a few times.
constexpr std::int64_t base_steps = 3'000'000;
constexpr std::int64_t steps_per_pair = 16;
constexpr int searches_per_plan = 3;

}  // namespace

Solver::Solver(Fabric& fabric, std::vector<Request> requests, const std::vector<LinkConstraint>& constraints)
    : fabric_(fabric),
      requests_(std::move(requests)),
      constraints_(constraints),
      steps_per_search_(base_steps + steps_per_pair * fabric.size() * fabric.size()),
      remaining_steps_(searches_per_plan * steps_per_search_) {}

Solver::SearchResult Solver::run_search(const Task& task, int budget_divisor) {
  const std::int64_t granted = std::min(remaining_steps_, steps_per_search_ / budget_divisor);
  Budget budget{granted};
  std::optional<Assignment> found = find_assignment(fabric_, task, budget);
  remaining_steps_ -= granted - budget.get_remaining();
  const bool is_undecided = !found && budget.is_exhausted();
  return {std::move(found), is_undecided};
}

const Relation& Solver::get_relation(const LinkRequirement& requirement) {
  Budget budget{remaining_steps_};
  const Relation& pairs = fabric_.get_relation(requirement, Direction::both, Tristate::unknown, budget);
  budget.consume(4 * pairs.size());
  remaining_steps_ = budget.get_remaining();
  return pairs;
}

bool Solver::has_unknown_facts(const Task& task) {
  LinkRequirement all;
  for (const LinkConstraint* constraint : task.constraints) {
    const LinkRequirement& requirement = constraint->requirement;
    all = {all.direct || requirement.direct, std::max(all.nvlinks, requirement.nvlinks),
           all.atomics || requirement.atomics, all.same_numa || requirement.same_numa};
  }
  const std::array<LinkRequirement, 4> parts{{{.direct = all.direct},
                                              {.nvlinks = all.nvlinks},
                                              {.atomics = all.atomics},
                                              {.same_numa = all.same_numa}}};
  for (const int a : fabric_.visible()) {
    if (all.direct && fabric_.is_switched(a) == Tristate::unknown) return true;
    for (const int b : fabric_.visible()) {
      const auto is_unknown = [&](const LinkRequirement& part) {
        return fabric_.meets(part, a, b) == Tristate::unknown;
      };
      if (a != b && std::ranges::any_of(parts, is_unknown)) return true;
    }
  }
  return std::ranges::any_of(requests_,
                             [](const Request& r) { return r.is_active && r.certain != r.possible; });
}

Assignment Solver::solve(Report& report) {
  Task task{requests_, {}, Tristate::yes};
  for (const LinkConstraint& constraint : constraints_) {
    if (constraint.is_restrictive()) task.constraints.push_back(&constraint);
  }
  SearchResult full_result = run_search(task);
  if (!full_result.found) {
    const bool has_unknown = has_unknown_facts(task);
    task.threshold = has_unknown ? Tristate::unknown : Tristate::yes;
    if (has_unknown) full_result = run_search(task);
  }
  const Assignment start =
      full_result.found ? *full_result.found : find_partial_assignment(task, full_result, report);
  Budget budget{steps_per_search_ / 2};
  return refine(fabric_, task, constraints_, start, budget);
}

/// Selection guarantees enough GPUs, so only dividing the remaining GPUs among replicas can fail.
Assignment Solver::place_groups(Report& report) {
  const auto search = [&] {
    Budget budget{steps_per_search_};
    std::optional<Assignment> found = find_assignment(fabric_, {requests_, {}, Tristate::unknown}, budget);
    return SearchResult{std::move(found), budget.is_exhausted()};
  };
  SearchResult result = search();
  if (result.found) return std::move(*result.found);

  std::vector<Request> singles = requests_;
  std::deque<GroupConfig> configs;
  for (Request& request : singles) {
    if (request.count || request.config->replicas == 1) continue;
    configs.emplace_back().replicas = 1;
    request.config = &configs.back();
  }
  Budget budget{steps_per_search_};
  const std::optional<Assignment> shared = find_assignment(fabric_, {singles, {}, Tristate::unknown}, budget);
  if (!shared || result.is_undecided) {
    report.add({Severity::unknown, "plan.gave_up", "the planner gave up on sharing the GPUs among the groups",
                "Give more of the groups a `count`."});
  }
  Assignment assignment = shared.value_or(Assignment{std::vector<Span>(requests_.size())});
  for (std::size_t group = 0; group < requests_.size(); ++group) {
    Request& request = requests_[group];
    Span& span = assignment.spans[group];
    if (!request.is_active) continue;
    const int gpus = span.size * span.replicas;
    const int replicas = request.config->replicas;
    if (gpus % replicas != 0 && !result.is_undecided)
      report.add(make_uneven_replicas_finding(*request.config, gpus));
    if (!request.count) request.count = gpus / replicas;
    request.is_active = gpus > 0 && gpus % replicas == 0;
  }
  return search().found.value_or(Assignment{std::vector<Span>(requests_.size())});
}

Assignment Solver::find_partial_assignment(Task& task, const SearchResult& full_result, Report& report) {
  const std::vector<const LinkConstraint*> all = std::exchange(task.constraints, {});
  const auto count_active = [&] { return std::ranges::count_if(requests_, &Request::is_active); };
  const auto active_count = count_active();
  Assignment best = place_groups(report);
  const bool same_groups = count_active() == active_count;

  AssignmentChecker checker(fabric_, best);
  bool is_infeasible = false;
  // Constraints are added in batches that grow while they are satisfiable, so thousands need few searches.
  std::size_t batch = 1;
  bool growing = true;
  for (std::size_t next = 0; next < all.size();) {
    if (checker.add(*all[next]).satisfied != Tristate::no) {
      task.constraints.push_back(all[next++]);
      continue;
    }
    batch = std::min(batch, all.size() - next);
    std::ranges::copy(std::span{all}.subspan(next, batch), std::back_inserter(task.constraints));
    SearchResult result =
        same_groups && task.constraints.size() == all.size() ? full_result : run_search(task);
    if (result.is_undecided && batch == 1 && task.constraints.size() > 1) {
      // A constraint that exhausts the budget together with the others may be infeasible by itself.
      const SearchResult isolated = run_search({requests_, {all[next]}, task.threshold}, hint_budget_divisor);
      result.is_undecided = isolated.found || isolated.is_undecided;
    }
    if (result.found) {
      best = std::move(*result.found);
      checker = AssignmentChecker(fabric_, best);
      for (const LinkConstraint* kept : task.constraints) {
        checker.add(*kept);
        remaining_steps_ -= static_cast<std::int64_t>(count_pairs(*kept, best.spans));
      }
      next += batch;
      batch *= growing ? 2 : 1;
      continue;
    }
    task.constraints.resize(task.constraints.size() - batch);
    growing = batch == 1;
    if (batch > 1) {
      batch /= 2;
      continue;
    }
    if (result.is_undecided) undecided_.insert(all[next]);
    is_infeasible = is_infeasible || !result.is_undecided;
    ++next;
  }
  // The full set is known to be infeasible, even if the search could not identify the cause.
  if (!full_result.is_undecided && !is_infeasible && same_groups) undecided_.clear();
  return best;
}

std::vector<Request> Solver::isolate_requests(const LinkConstraint& constraint) {
  std::vector<Request> requests = requests_;
  remaining_steps_ -= 8 * std::ssize(requests);
  for (std::size_t group = 0; group < requests.size(); ++group) {
    const bool named = group == constraint.from.group || (constraint.to && group == constraint.to->group);
    requests[group].is_active = requests[group].is_active && named;
  }
  return requests;
}

}  // namespace gantry::planner
