#pragma once

#include "memory/block.hpp"

namespace gantry::detail {

/// Released blocks, each waiting for a point. It has a min-heap for each timeline, so that finding the blocks
/// whose points are reached does not visit the others. For one thread at a time.
class PendingBlocks {
 public:
  /// `timeline` must stay alive until `block` is removed.
  void add_block(Block* block, TimelineState& timeline, std::uint64_t value);
  /// Moves the blocks whose points are reached to `out`.
  void take_reached(std::vector<Block*>& out);
  void take_all(std::vector<Block*>& out);
  /// Calls `visit(timeline, value)` with the lowest awaited value of each timeline.
  void visit_earliest_points(const auto& visit) const {
    for (const Heap& heap : heaps_) {
      if (!heap.entries.empty()) visit(*heap.timeline, heap.entries.front().value);
    }
  }

 private:
  struct Entry {
    std::uint64_t value;
    Block* block;
  };
  struct Heap {
    TimelineState* timeline = nullptr;  ///< May dangle while `entries` is empty.
    std::vector<Entry> entries;
  };

  std::vector<Heap> heaps_;  ///< Empty heaps are reused, so that a steady load allocates nothing.
};

}  // namespace gantry::detail
