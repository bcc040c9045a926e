#include "plan/score.hpp"

#include <algorithm>

namespace gantry::planner {

Score::Score(const Problem& problem, const Distances& distances) : problem_(problem), distances_(distances) {
  std::vector<int> earlier_partners;
  std::uint64_t pairs = 0;
  for (int role = 0; role < std::ssize(problem.roles); ++role) {
    int before = 0;
    int after = 0;
    int self = 0;
    for (const int other : problem.roles[role].near) {
      if (other == role) {
        self = 1;
      } else {
        (other < role ? before : after) += problem.roles[other].size;
      }
    }
    first_member_.push_back(members_.size());
    const int size = problem.roles[role].size;
    for (int i = 0; i < size; ++i) {
      members_.push_back({.role = role, .later_partners = after + self * (size - 1 - i)});
      earlier_partners.push_back(before + self * i);
      pairs += earlier_partners.back();
    }
  }
  for (std::size_t i = 0; i < members_.size(); ++i) {
    pairs -= earlier_partners[i];
    members_[i].other_later_pairs = pairs - members_[i].later_partners;
  }
  added_.assign(members_.size(), std::vector<std::uint64_t>(problem.node_size));
}

template <class Visit>
void Score::for_each_earlier(const Solution& placed, std::size_t member, Visit visit) const {
  for (const int role : problem_.roles[members_[member].role].near) {
    const std::size_t end = std::min(member, first_member_[role] + problem_.roles[role].size);
    for (std::size_t other = first_member_[role]; other < end; ++other) visit(placed[other]);
  }
}

void Score::compute_added_costs(const Solution& placed, const GpuSet& options, bool is_incremental,
                                Budget& budget) {
  const std::size_t member = placed.size();
  const int role = members_[member].role;
  const std::size_t count = options.size();
  std::vector<std::uint64_t>& added = added_[member];
  const auto add = [&](int partner) {
    for (const int gpu : options) added[gpu] += distances_.between[partner][gpu];
    budget.consume(count);
  };
  for (const int gpu : options) added[gpu] = is_incremental ? added_[member - 1][gpu] : 0;
  if (!is_incremental) {
    for_each_earlier(placed, member, add);
  } else if (std::ranges::count(problem_.roles[role].near, role) != 0) {
    add(placed.back());
  }
}

std::uint64_t Score::get_remaining_cost_bound(std::size_t member, int gpu, const GpuSet& free,
                                              Budget& budget) const {
  std::uint64_t lower_bound = members_[member].other_later_pairs * distances_.levels.front().cost;
  int partners = members_[member].later_partners;
  for (auto level = distances_.levels.begin(); partners > 0 && level != distances_.levels.end(); ++level) {
    const int taken = std::min(partners, level->gpus[gpu].count_common(free));
    lower_bound += taken * level->cost;
    partners -= taken;
    budget.consume(1);
  }
  return lower_bound;
}

std::uint64_t Score::compute_total(const Solution& solution) const {
  std::uint64_t sum = 0;
  for (std::size_t member = 0; member < solution.size(); ++member) {
    for_each_earlier(solution, member, [&](int gpu) { sum += distances_.between[solution[member]][gpu]; });
  }
  return sum;
}

}  // namespace gantry::planner
