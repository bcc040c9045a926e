#pragma once

#include "plan/problem.hpp"

namespace gantry::planner {

/// The total distance between near roles, as a solution grows member by member.
class Score {
 public:
  Score(const Problem& problem, const Distances& distances);

  /// Computes the cost that each of `options` would add as the member after `placed`. `is_incremental` means
  /// that the previous member was evaluated for the same role, on a superset of `options`.
  void compute_added_costs(const Solution& placed, const GpuSet& options, bool is_incremental,
                           Budget& budget);
  std::uint64_t get_added_cost(std::size_t member, int gpu) const { return added_[member][gpu]; }

  /// A lower bound on the cost of all later members if `member` is placed on `gpu`.
  std::uint64_t get_remaining_cost_bound(std::size_t member, int gpu, const GpuSet& free,
                                         Budget& budget) const;

  std::uint64_t compute_total(const Solution& solution) const;

 private:
  /// Calls `visit` with the GPU of each member before `member` that should be near it.
  template <class Visit>
  void for_each_earlier(const Solution& placed, std::size_t member, Visit visit) const;

  struct Member {
    int role = 0;
    int later_partners = 0;
    std::uint64_t other_later_pairs = 0;
  };
  const Problem& problem_;
  const Distances& distances_;
  std::vector<Member> members_;
  std::vector<std::size_t> first_member_;  ///< Of each role.
  std::vector<std::vector<std::uint64_t>> added_;
};

}  // namespace gantry::planner
