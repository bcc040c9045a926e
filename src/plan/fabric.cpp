#include "plan/fabric.hpp"

#include <gantry/facts.hpp>

#include <algorithm>
#include <functional>

namespace gantry::planner {

Fabric::Fabric(const Machine& machine) : machine_(machine), visible_(size()) {
  for (int gpu = 0; gpu < size(); ++gpu) {
    if (machine.gpus[gpu].visible) visible_.insert(gpu);
    switched_.push_back(find_switch(gpu));
  }
}

Tristate Fabric::find_switch(int gpu) const {
  const PhysicalDevice& device = machine_.gpus[gpu];
  if (device.switch_nvlinks) return to_tristate(*device.switch_nvlinks > 0);
  // Behind a switch every pair can use all of a GPU's links, so the pairs add up to more than it has.
  constexpr int max_nvlinks_per_gpu = 18;
  int sum = 0;
  bool all_known = true;
  for (int other = 0; other < size(); ++other) {
    if (other == gpu) continue;
    const std::optional<int> width = get_nvlink_count(gpu, other);
    sum += width.value_or(0);
    all_known = all_known && width;
  }
  if (sum > device.nvlinks.value_or(max_nvlinks_per_gpu)) return Tristate::yes;
  return all_known ? Tristate::no : Tristate::unknown;
}

std::optional<int> Fabric::get_nvlink_count(int from, int to) const {
  return usable_nvlinks(machine_, from, to);
}

Tristate Fabric::has_peer_access(int from, int to) const {
  return test_fact(usable_peer_access(machine_, from, to), std::identity{});
}

Tristate Fabric::meets(const LinkRequirement& requirement, int from, int to) const {
  Tristate result = requirement.direct ? has_peer_access(from, to) : Tristate::yes;
  if (requirement.nvlinks > 0) {
    result = std::min(result, test_fact(get_nvlink_count(from, to),
                                        [&](int width) { return width >= requirement.nvlinks; }));
  }
  if (requirement.atomics)
    result = std::min(result, test_fact(machine_.connection(from, to).atomics, std::identity{}));
  if (requirement.same_numa) {
    const auto& from_node = machine_.gpus[from].numa;
    const auto& to_node = machine_.gpus[to].numa;
    result = std::min(result, from_node && to_node ? to_tristate(from_node == to_node) : Tristate::unknown);
  }
  return result;
}

std::uint64_t Fabric::get_distance(int a, int b) const {
  constexpr int max_width = 32;
  const bool is_direct = has_peer_access(a, b) == Tristate::yes && has_peer_access(b, a) == Tristate::yes;
  const int width = std::min(
      {get_nvlink_count(a, b).value_or(0), get_nvlink_count(b, a).value_or(0), is_direct ? max_width : 0});
  const PciePath path = std::max(machine_.connection(a, b).path.value_or(PciePath::system),
                                 machine_.connection(b, a).path.value_or(PciePath::system));
  const bool is_same_numa = meets({.same_numa = true}, a, b) == Tristate::yes || path < PciePath::system;
  // Lexicographic order: each penalty has 256 times the weight of the next.
  const std::array<int, 6> penalties{width == 0,        !is_direct,
                                     max_width - width, path > PciePath::switches,
                                     !is_same_numa,     static_cast<int>(path)};
  std::uint64_t cost = 0;
  for (const int penalty : penalties) cost = cost * 256 + penalty;
  return cost;
}

const Relation& Fabric::get_relation(const LinkRequirement& requirement, Direction direction,
                                     Tristate threshold, Budget& budget) {
  const auto [entry, is_new] = relations_.try_emplace({requirement, direction, threshold});
  Relation& rows = entry->second;
  if (!is_new) return rows;
  rows.assign(size(), GpuSet(size()));
  for (const int a : visible_) {
    for (const int b : visible_) {
      if (a != b && (direction == Direction::backward || meets(requirement, a, b) >= threshold) &&
          (direction == Direction::forward || meets(requirement, b, a) >= threshold)) {
        rows[a].insert(b);
      }
    }
    budget.consume(size());
  }
  return rows;
}

const Distances& Fabric::get_distances() {
  if (distances_) return *distances_;
  Distances& result = distances_.emplace();
  result.between.assign(size(), std::vector<std::uint64_t>(size()));
  std::map<std::uint64_t, Relation> levels;
  for (const int a : visible_) {
    for (int b = visible_.first(a + 1); b >= 0; b = visible_.first(b + 1)) {
      const std::uint64_t cost = result.between[a][b] = result.between[b][a] = get_distance(a, b);
      Relation& level = levels[cost];
      if (level.empty()) level.assign(size(), GpuSet(size()));
      level[a].insert(b);
      level[b].insert(a);
    }
  }
  for (auto& [cost, gpus] : levels) result.levels.push_back({cost, std::move(gpus)});
  return result;
}

}  // namespace gantry::planner
