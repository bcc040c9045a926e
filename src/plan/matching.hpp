#pragma once

#include "plan/problem.hpp"

namespace gantry::planner {

/// Bipartite matching of GPUs to requesters, by augmenting paths. It detects in polynomial time that some
/// requesters together need more GPUs than their domains hold, which a search would find only by trying every
/// order.
class Matching {
 public:
  Matching(int node_size, std::size_t requesters);

  int get_assigned_count(int requester) const { return counts_[requester]; }

  /// Assigns one more GPU of `movable` to `requester`. On failure, `get_conflicting_requesters()` returns the
  /// requesters that compete for its GPUs.
  bool augment(int requester, const std::vector<GpuSet>& domains, const GpuSet& movable, Budget& budget);
  const std::vector<int>& get_conflicting_requesters() const { return reached_; }

  /// Unassigns the GPUs of `requester` that are in `movable` and not in `domain`.
  void restrict_to_domain(int requester, const GpuSet& domain, const GpuSet& movable);

  /// Assigns `gpu` to `requester`, which releases one of `movable`. The previous owner loses `gpu`.
  void reassign_gpu(int requester, int gpu, const GpuSet& movable);

 private:
  static constexpr int unassigned = -1;
  void assign(int gpu, int requester);

  std::vector<int> owner_;
  std::vector<GpuSet> assigned_;
  std::vector<int> counts_;
  GpuSet all_assigned_;

  struct Reassignment {
    int gpu = 0;
    int to = 0;
  };
  std::vector<Reassignment> reassignments_;
  std::vector<int> reached_;
};

}  // namespace gantry::planner
