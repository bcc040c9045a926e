#include "plan/bounds.hpp"

#include <algorithm>
#include <numeric>

namespace gantry::planner {

bool mesh_may_fit(const Relation& adjacency, GpuSet gpus, int size, Budget& budget) {
  // Greedy coloring: a clique has at most one GPU from each independent set.
  for (int sets = 0; sets < size; ++sets) {
    if (gpus.empty()) return false;
    GpuSet independent_set = gpus;
    for (const int gpu : independent_set) {
      independent_set -= adjacency[gpu];
      gpus.erase(gpu);
      budget.consume(2);
    }
  }
  return true;
}

bool units_may_fit(const Relation& adjacency, std::span<const Unit> units, const GpuSet& gpus,
                   Budget& budget) {
  std::vector<int> sizes;
  GpuSet candidates(static_cast<int>(adjacency.size()));
  for (const Unit& unit : units) {
    if (std::ranges::count(unit.connecting_relations, &adjacency) == 0) continue;
    sizes.push_back(unit.size);
    candidates |= unit.candidates;
  }
  std::vector<int> component_sizes;
  for (const GpuSet& component : find_components(adjacency, candidates & gpus))
    component_sizes.push_back(component.size());
  budget.consume(16 + 2 * units.size() + 3 * gpus.size());

  // Each unit lies within one component, which holds a limited number of units of a given size or more.
  std::ranges::sort(sizes);
  for (auto size = sizes.begin(); size != sizes.end(); size = std::upper_bound(size, sizes.end(), *size)) {
    int slot_count = 0;
    int usable = 0;
    for (const int component_size : component_sizes) {
      slot_count += component_size / *size;
      usable += component_size >= *size ? component_size : 0;
    }
    budget.consume(component_sizes.size());
    if (slot_count < sizes.end() - size || usable < std::accumulate(size, sizes.end(), 0)) return false;
  }
  return true;
}

bool path_may_fit(const Relation& adjacency, const GpuSet& gpus, int last_gpu, int length, const GpuSet& ends,
                  int start_gpu, Budget& budget) {
  const GpuSet none(static_cast<int>(adjacency.size()));
  GpuSet passable = gpus;
  passable.insert(last_gpu);
  if (start_gpu >= 0) passable.insert(start_gpu);

  // The GPUs at an even and at an odd distance from `last_gpu`.
  std::array<GpuSet, 2> sides{none, none};
  GpuSet unvisited = gpus;
  GpuSet layer = adjacency[last_gpu] & gpus;
  bool is_bipartite = true;
  int dead_ends = 0;
  for (int distance = 1; !layer.empty() && distance <= length; ++distance) {
    sides[distance % 2] |= layer;
    unvisited -= layer;
    GpuSet next = none;
    for (const int gpu : layer) {
      next |= adjacency[gpu];
      if (adjacency[gpu].count_common(passable) < 2) ++dead_ends;
      budget.consume(3);
    }
    is_bipartite = is_bipartite && !next.intersects(layer);
    layer = next & unvisited;
    budget.consume(6);
  }

  // Only a line can use a dead end, as its last GPU.
  const int usable_dead_ends = start_gpu < 0 ? 1 : 0;
  const int even = sides[0].size();
  const int odd = sides[1].size();
  if (even + odd - std::max(0, dead_ends - usable_dead_ends) < length) return false;
  if (!is_bipartite) return ends.intersects(sides[0] | sides[1]);
  return odd >= (length + 1) / 2 && even >= length / 2 && ends.intersects(sides[length % 2]);
}

void prune_by_degree(const Problem& problem, std::vector<GpuSet>& domains, Budget& budget) {
  struct NeighborRequirement {
    const Relation* relation;
    GpuSet candidates;
    int count;
    bool operator==(const NeighborRequirement&) const = default;
  };
  // Each round may enable more pruning, but the first few do nearly all, and the search does the rest.
  constexpr int rounds = 3;
  bool changed = true;
  for (int round = 0; round < rounds && changed && !budget.is_exhausted(); ++round) {
    changed = false;
    std::vector<NeighborRequirement> last_requirements;
    GpuSet last_domain(problem.node_size);
    for (int role = 0; role < std::ssize(problem.roles); ++role) {
      std::vector<NeighborRequirement> requirements;
      for (const RoleConstraint& constraint : problem.roles[role].constraints) {
        auto requirement =
            std::ranges::find(requirements, constraint.relation, &NeighborRequirement::relation);
        if (requirement == requirements.end())
          requirement = requirements.insert(requirement, {constraint.relation, domains[constraint.role], 0});
        requirement->candidates |= domains[constraint.role];
        requirement->count += problem.roles[constraint.role].size - (constraint.role == role ? 1 : 0);
        budget.consume(1);
      }
      GpuSet& domain = domains[role];
      if (role > 0 && domain == last_domain && requirements == last_requirements) {
        domain = domains[role - 1];
        continue;
      }
      last_domain = domain;
      for (const NeighborRequirement& requirement : requirements) {
        for (const int gpu : domain) {
          if ((*requirement.relation)[gpu].count_common(requirement.candidates) < requirement.count)
            domain.erase(gpu);
          budget.consume(1);
        }
      }
      changed = changed || domain != last_domain;
      last_requirements = std::move(requirements);
    }
  }
}

}  // namespace gantry::planner
