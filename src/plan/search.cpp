#include "plan/bounds.hpp"
#include "plan/matching.hpp"
#include "plan/score.hpp"
#include "plan/symmetry.hpp"

#include <algorithm>
#include <set>

namespace gantry::planner {
namespace {

/// Depth-first search, one member at a time. Without a score it stops at the first solution.
///
/// Symmetry breaking keeps it small: once a GPU has been tried for a member, equivalent GPUs need not be
/// tried for equivalent members, so they are removed from the domains until the search backtracks from that
/// level.
class Search {
 public:
  Search(const Problem& problem, const Distances* distances, Budget& budget)
      : problem_(problem),
        roles_(problem.roles),
        distances_(distances),
        budget_(budget),
        free_(problem.gpus),
        matching_(problem.node_size, roles_.size() + 1) {
    int idle = problem.gpus.size();
    for (int role = 0; role < std::ssize(roles_); ++role) {
      domains_.push_back(roles_[role].candidates);
      sizes_.push_back(roles_[role].size);
      role_of_.insert(role_of_.end(), roles_[role].size, role);
      idle -= roles_[role].size;
      int& last = last_partner_.emplace_back(-1);
      for (const RoleConstraint& constraint : roles_[role].constraints)
        last = std::max(last, constraint.role);
      for (const int other : roles_[role].near) last = std::max(last, other);
    }
    // An extra requester takes the idle GPUs, which forces the required ones to be assigned.
    domains_.push_back(problem.gpus - problem.required);
    sizes_.push_back(problem.required.empty() ? 0 : idle);
  }

  std::optional<Solution> run(std::optional<Solution> start) {
    best_ = std::move(start);
    if (distances_ != nullptr) {
      score_.emplace(problem_, *distances_);
      best_cost_ = score_->compute_total(*best_);
    }
    prune_by_degree(problem_, domains_, budget_);
    if (!update_matching(0)) return best_;
    symmetry_ = find_symmetry(problem_, distances_, budget_);
    for (const GpuSet& members : symmetry_.classes) free_in_class_.push_back(members.size());
    extend(0);
    return best_;
  }

 private:
  struct Option {
    std::uint64_t rank;
    int gpu;
    int symmetry_key;  ///< Equal for symmetric options.
  };

  bool is_finished() const { return budget_.is_exhausted() || (best_ && !score_); }

  void extend(std::uint64_t cost) {
    const std::size_t member = placed_.size();
    const int role = member < role_of_.size() ? role_of_[member] : static_cast<int>(roles_.size());
    if (!update_matching(role)) return;
    if (member == role_of_.size()) {
      best_ = placed_;
      best_cost_ = cost;
      return;
    }
    if (!shapes_may_fit(role)) return;
    const std::vector<bool> live = find_live_classes(role);
    if (!score_ && is_first_in_unit(role) && check_and_record_state(live)) return;

    const std::size_t outer = trail_.size();
    const std::vector<Option> options = list_options(role, live, cost);
    for (const Option& option : options) {
      if (!domains_[role].contains(option.gpu)) continue;
      if (score_ && option.rank >= best_cost_) break;
      const std::size_t inner = trail_.size();
      assign(role, option.gpu);
      extend(score_ ? cost + score_->get_added_cost(member, option.gpu) : 0);
      unassign(option.gpu);
      restore(inner);
      if (is_finished()) break;
      prune_symmetric_options(role, option, options);
      if (!update_matching(role)) break;
    }
    restore(outer);
  }

  bool is_first_in_role(int role) const { return placed_.empty() || role_of_[placed_.size() - 1] != role; }
  bool is_first_in_unit(int role) const { return is_first_in_role(role) && get_unit(role).first == role; }
  const Unit& get_unit(int role) const { return problem_.units[roles_[role].unit]; }

  bool update_matching(int from) {
    const int end = static_cast<int>(domains_.size());
    budget_.consume(end - from);
    for (int role = from; role < end; ++role) matching_.restrict_to_domain(role, domains_[role], free_);
    for (int role = from; role < end; ++role) {
      while (matching_.get_assigned_count(role) < sizes_[role]) {
        if (!matching_.augment(role, domains_, free_, budget_)) return false;
      }
    }
    return true;
  }

  bool shapes_may_fit(int role) {
    const auto [first, end] = std::ranges::equal_range(role_of_, role);
    const auto remaining = static_cast<int>(end - role_of_.begin() - std::ssize(placed_));
    for (const RoleConstraint& constraint : roles_[role].constraints) {
      if (constraint.role == role &&
          !mesh_may_fit(*constraint.relation, domains_[role] & free_, remaining, budget_))
        return false;
    }
    const Unit& unit = get_unit(role);
    if (is_first_in_unit(role)) {
      return std::ranges::all_of(unit.connecting_relations, [&](const Relation* adjacency) {
        return units_may_fit(*adjacency, std::span{problem_.units}.subspan(roles_[role].unit), free_,
                             budget_);
      });
    }
    if (unit.chain == nullptr) return true;
    GpuSet open = domains_[role];
    for (int later = role + 1; later < unit.end; ++later) open |= domains_[later];
    const int start_gpu = unit.closed ? placed_[placed_.size() - (role - unit.first)] : -1;
    return path_may_fit(*unit.chain, open & free_, placed_.back(), unit.end - role, domains_[unit.end - 1],
                        start_gpu, budget_);
  }

  /// The classes that hold a placed GPU on which the choice of an unplaced one depends.
  std::vector<bool> find_live_classes(int role) {
    std::vector<bool> live(symmetry_.classes.size());
    for (std::size_t member = 0; member < placed_.size(); ++member) {
      if (last_partner_[role_of_[member]] >= role) live[symmetry_.class_of[placed_[member]]] = true;
    }
    budget_.consume(8 + placed_.size() / 2);
    return live;
  }

  int get_symmetry_key(int gpu_class, const std::vector<bool>& live) const {
    if (live[gpu_class]) return -1 - gpu_class;
    return symmetry_.family_of[gpu_class] * (GpuSet::capacity + 1) + free_in_class_[gpu_class];
  }

  /// Between independent units, only the set of free GPUs matters, not how the others were assigned. Records
  /// the state, and returns whether it was visited before.
  bool check_and_record_state(const std::vector<bool>& live) {
    if (std::ranges::find(live, true) != live.end()) return false;
    std::vector<int> state(live.size());
    for (int i = 0; i < std::ssize(live); ++i) state[i] = get_symmetry_key(i, live);
    std::ranges::sort(state);
    budget_.consume(16 + 4 * state.size());
    return !visited_states_.insert(std::move(state)).second;
  }

  std::vector<Option> list_options(int role, const std::vector<bool>& live, std::uint64_t cost) {
    const GpuSet gpus = domains_[role] & free_;
    const std::size_t member = placed_.size();
    const Relation* chain = get_unit(role).chain;
    const auto mesh = std::ranges::find(roles_[role].constraints, role, &RoleConstraint::role);
    if (score_) score_->compute_added_costs(placed_, gpus, !is_first_in_role(role), budget_);
    std::vector<Option> options;
    options.reserve(gpus.size());
    for (const int gpu : gpus) {
      std::uint64_t rank = 0;
      if (score_) {
        rank = cost + score_->get_added_cost(member, gpu) +
               score_->get_remaining_cost_bound(member, gpu, free_, budget_);
      } else if (chain != nullptr) {
        rank = (*chain)[gpu].count_common(free_);  // Warnsdorff's rule: the fewest free neighbors first.
      } else if (mesh != roles_[role].constraints.end()) {
        rank = GpuSet::capacity - (*mesh->relation)[gpu].count_common(gpus);
      }
      options.push_back({rank, gpu, get_symmetry_key(symmetry_.class_of[gpu], live)});
    }
    std::ranges::sort(options, {}, [](const Option& option) { return std::pair{option.rank, option.gpu}; });
    budget_.consume(16 + 4 * options.size());
    return options;
  }

  void assign(int role, int gpu) {
    matching_.reassign_gpu(role, gpu, free_);
    placed_.push_back(gpu);
    free_.erase(gpu);
    --free_in_class_[symmetry_.class_of[gpu]];
    for (const RoleConstraint& constraint : roles_[role].constraints) {
      if (constraint.role >= role) narrow(constraint.role, (*constraint.relation)[gpu]);
    }
  }

  void unassign(int gpu) {
    placed_.pop_back();
    free_.insert(gpu);
    ++free_in_class_[symmetry_.class_of[gpu]];
  }

  void prune_symmetric_options(int role, const Option& tried, const std::vector<Option>& options) {
    GpuSet rest = problem_.gpus;
    for (const Option& option : options) {
      if (option.symmetry_key == tried.symmetry_key) rest.erase(option.gpu);
    }
    budget_.consume(8 + options.size() / 4);
    narrow(role, rest);
    if (!is_first_in_unit(role)) return;
    const Unit& unit = get_unit(role);
    for (int copy = 0; copy < unit.copies; ++copy) {
      const Unit& replica = problem_.units[roles_[role].unit + copy];
      for (int same = replica.first; same < (unit.rotates ? replica.end : replica.first + 1); ++same)
        narrow(same, rest);
    }
  }

  void narrow(int role, const GpuSet& allowed) {
    budget_.consume(2);
    if (domains_[role].equals_ignoring(domains_[role] & allowed, problem_.gpus - free_)) return;
    trail_.emplace_back(role, domains_[role]);
    domains_[role] &= allowed;
  }

  void restore(std::size_t size) {
    for (; trail_.size() > size; trail_.pop_back()) domains_[trail_.back().first] = trail_.back().second;
  }

  const Problem& problem_;
  const std::vector<Role>& roles_;
  const Distances* distances_;
  Budget& budget_;
  std::vector<int> role_of_;  ///< Of each member.
  std::vector<int> sizes_;
  std::vector<int> last_partner_;
  Symmetry symmetry_;
  std::optional<Score> score_;

  Solution placed_;
  GpuSet free_;
  std::vector<int> free_in_class_;
  std::vector<GpuSet> domains_;  ///< The GPUs, if free, that each role's unplaced members may take.
  std::vector<std::pair<int, GpuSet>> trail_;
  Matching matching_;
  std::set<std::vector<int>> visited_states_;

  std::optional<Solution> best_;
  std::uint64_t best_cost_ = 0;
};

}  // namespace

std::optional<Solution> satisfy(const Problem& problem, Budget& budget) {
  return Search(problem, nullptr, budget).run(std::nullopt);
}

Solution improve(const Problem& problem, const Distances& distances, Solution start, Budget& budget) {
  if (distances.levels.size() < 2) return start;
  return *Search(problem, &distances, budget).run(std::move(start));
}

}  // namespace gantry::planner
