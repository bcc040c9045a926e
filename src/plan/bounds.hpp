#pragma once

#include "plan/problem.hpp"

#include <span>

// Fast necessary conditions for a pattern to fit in a set of GPUs. `false` is conclusive; `true` is not. All
// relations are symmetric, except for the constraints in `prune_by_degree`.
namespace gantry::planner {

/// A clique of `size` GPUs.
bool mesh_may_fit(const Relation& adjacency, GpuSet gpus, int size, Budget& budget);

/// All the `units` that `adjacency` must connect, simultaneously.
bool units_may_fit(const Relation& adjacency, std::span<const Unit> units, const GpuSet& gpus,
                   Budget& budget);

/// A path of `length` more GPUs from `last_gpu` that ends in `ends`. If `start_gpu` is not negative, the path
/// closes a ring of three or more GPUs there.
bool path_may_fit(const Relation& adjacency, const GpuSet& gpus, int last_gpu, int length, const GpuSet& ends,
                  int start_gpu, Budget& budget);

/// Removes from each role's domain the GPUs with fewer neighbors than its constraints require.
void prune_by_degree(const Problem& problem, std::vector<GpuSet>& domains, Budget& budget);

}  // namespace gantry::planner
