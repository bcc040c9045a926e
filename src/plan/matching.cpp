#include "plan/matching.hpp"

namespace gantry::planner {

Matching::Matching(int node_size, std::size_t requesters)
    : owner_(node_size, unassigned),
      assigned_(requesters, GpuSet(node_size)),
      counts_(requesters),
      all_assigned_(node_size),
      reassignments_(requesters) {}

void Matching::assign(int gpu, int requester) {
  if (const int previous = owner_[gpu]; previous != unassigned) {
    assigned_[previous].erase(gpu);
    --counts_[previous];
    all_assigned_.erase(gpu);
  }
  owner_[gpu] = requester;
  if (requester == unassigned) return;
  assigned_[requester].insert(gpu);
  ++counts_[requester];
  all_assigned_.insert(gpu);
}

bool Matching::augment(int requester, const std::vector<GpuSet>& domains, const GpuSet& movable,
                       Budget& budget) {
  GpuSet unvisited = movable - assigned_[requester];
  reached_.assign(1, requester);
  for (std::size_t next = 0; next < reached_.size(); ++next) {
    budget.consume(4);
    int current = reached_[next];
    GpuSet options = domains[current] & unvisited;
    if (!options.is_subset_of(all_assigned_)) {
      assign((options - all_assigned_).first(), current);
      for (; current != requester; current = reassignments_[current].to)
        assign(reassignments_[current].gpu, reassignments_[current].to);
      return true;
    }
    for (int gpu = options.first(); gpu >= 0; gpu = options.first(gpu)) {
      const int competitor = owner_[gpu];
      reassignments_[competitor] = {gpu, current};
      reached_.push_back(competitor);
      unvisited -= assigned_[competitor];
      options -= assigned_[competitor];
      budget.consume(2);
    }
  }
  return false;
}

void Matching::restrict_to_domain(int requester, const GpuSet& domain, const GpuSet& movable) {
  if (assigned_[requester].is_subset_of(domain)) return;
  for (const int gpu : (assigned_[requester] & movable) - domain) assign(gpu, unassigned);
}

void Matching::reassign_gpu(int requester, int gpu, const GpuSet& movable) {
  if (owner_[gpu] == requester) return;
  assign((assigned_[requester] & movable).first(), unassigned);
  assign(gpu, requester);
}

}  // namespace gantry::planner
