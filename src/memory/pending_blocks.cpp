#include "memory/pending_blocks.hpp"

#include <algorithm>

namespace gantry::detail {

void PendingBlocks::add_block(Block* block, TimelineState& timeline, std::uint64_t value) {
  auto heap = std::ranges::find(heaps_, &timeline, &Heap::timeline);
  if (heap == heaps_.end())
    heap = std::ranges::find_if(heaps_, [](const Heap& each) { return each.entries.empty(); });
  if (heap == heaps_.end()) heap = heaps_.emplace(heaps_.end());
  heap->timeline = &timeline;
  heap->entries.push_back({value, block});
  std::ranges::push_heap(heap->entries, std::greater{}, &Entry::value);
}

void PendingBlocks::take_reached(std::vector<Block*>& out) {
  for (auto& [timeline, entries] : heaps_) {
    while (!entries.empty() && timeline->is_reached(entries.front().value)) {
      out.push_back(entries.front().block);
      std::ranges::pop_heap(entries, std::greater{}, &Entry::value);
      entries.pop_back();
    }
  }
}

void PendingBlocks::take_all(std::vector<Block*>& out) {
  for (const Heap& heap : heaps_) {
    for (const Entry& entry : heap.entries) out.push_back(entry.block);
  }
  heaps_.clear();
}

}  // namespace gantry::detail
