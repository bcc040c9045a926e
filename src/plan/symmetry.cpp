#include "plan/symmetry.hpp"

#include <algorithm>
#include <map>

namespace gantry::planner {
namespace {

/// Labels the GPUs: two have the same label if they are candidates for the same roles.
std::vector<int> label_gpus(const Problem& problem, Budget& budget) {
  std::vector<int> labels(problem.node_size);
  const auto split = [&](const GpuSet& set) {
    std::vector<int> renamed(2 * labels.size(), -1);
    int count = 0;
    for (const int gpu : problem.gpus) {
      int& name = renamed[2 * labels[gpu] + (set.contains(gpu) ? 1 : 0)];
      if (name < 0) name = count++;
      labels[gpu] = name;
    }
    budget.consume(labels.size());
  };
  const GpuSet* last = &problem.required;
  split(*last);
  for (const Role& role : problem.roles) {
    if (role.candidates != *last) split(role.candidates);
    last = &role.candidates;
  }
  return labels;
}

std::vector<const Relation*> list_relations(const Problem& problem, const Distances* distances) {
  std::vector<const Relation*> relations;
  for (const Role& role : problem.roles) {
    for (const RoleConstraint& constraint : role.constraints) {
      if (std::ranges::find(relations, constraint.relation) == relations.end())
        relations.push_back(constraint.relation);
    }
  }
  if (distances != nullptr) {
    for (const auto& level : distances->levels) relations.push_back(&level.gpus);
  }
  return relations;
}

/// Assigns equal IDs to those of `parts`, each a set of interchangeable GPUs, that can be swapped. Comparing
/// rows suffices, since `relations` contains the converse of each relation.
std::vector<int> classify(const std::vector<GpuSet>& parts, const std::vector<int>& labels,
                          const std::vector<const Relation*>& relations, Budget& budget) {
  struct Representative {
    const GpuSet* part;
    int first;
    int second;
    int id;
  };
  const auto are_swappable = [&](const Representative& a, const Representative& b) {
    const GpuSet both = *a.part | *b.part;
    return std::ranges::all_of(relations, [&](const Relation* relation) {
      budget.consume(1);
      const GpuSet& from_a = (*relation)[a.first];
      const GpuSet& from_b = (*relation)[b.first];
      return from_a.equals_ignoring(from_b, both) && from_a.contains(b.first) == from_b.contains(a.first) &&
             (a.second < 0 || from_a.contains(a.second) == from_b.contains(b.second));
    });
  };
  std::map<std::pair<int, int>, std::vector<Representative>> representatives;
  std::vector<int> ids;
  int count = 0;
  for (const GpuSet& part : parts) {
    const Representative representative{&part, part.first(), part.first(part.first() + 1), count};
    auto& seen = representatives[{labels[representative.first], part.size()}];
    const auto same = std::ranges::find_if(
        seen, [&](const Representative& other) { return are_swappable(representative, other); });
    if (same != seen.end()) {
      ids.push_back(same->id);
    } else {
      ids.push_back(count++);
      seen.push_back(representative);
    }
  }
  return ids;
}

}  // namespace

Symmetry find_symmetry(const Problem& problem, const Distances* distances, Budget& budget) {
  const std::vector<int> labels = label_gpus(problem, budget);
  const std::vector<const Relation*> relations = list_relations(problem, distances);

  std::vector<GpuSet> singles;
  for (const int gpu : problem.gpus) singles.emplace_back(problem.node_size).insert(gpu);
  const std::vector<int> ids = classify(singles, labels, relations, budget);

  Symmetry symmetry{.class_of = std::vector<int>(problem.node_size)};
  for (std::size_t i = 0; i < singles.size(); ++i) {
    if (ids[i] == std::ssize(symmetry.classes)) symmetry.classes.emplace_back(problem.node_size);
    symmetry.classes[ids[i]] |= singles[i];
    symmetry.class_of[singles[i].first()] = ids[i];
  }
  symmetry.family_of = classify(symmetry.classes, labels, relations, budget);
  return symmetry;
}

}  // namespace gantry::planner
