#include "memory/block.hpp"

#include "memory/pool.hpp"

#include <gantry/buffer.hpp>

#include <algorithm>

namespace gantry::detail {

void Block::record_other_use(TimelineState& stream, std::uint64_t value) {
  const std::scoped_lock guard(lock);
  for (Point& use : other_uses) {
    if (use.timeline.get() != &stream) continue;
    use.value = value;
    return;
  }
  other_uses.push_back(stream.at(value));
}

bool Block::prune_other_uses() {
  while (!other_uses.empty() && is_reached(other_uses.back())) other_uses.pop_back();
  return other_uses.empty();
}

void BlockRef::retain(Block* block) noexcept { block->references.fetch_add(1, std::memory_order_relaxed); }

void BlockRef::release(Block* block) noexcept {
  // A sole owner saves the locked instruction. `BlockCache::put_block` resolves its race with
  // `retain_if_live`.
  if (block->references.load(std::memory_order_acquire) != 1 &&
      block->references.fetch_sub(1, std::memory_order_acq_rel) != 1)
    return;
  if (block->pool) {
    block->pool->deallocate(block);
  } else {
    delete block;
  }
}

void free_eagerly(Block* block) noexcept {
  if (block != nullptr) block->is_eager = true;
}

void tag_free(Block* block, std::string_view tag) {
  if (block == nullptr || block->cache == nullptr || tag.empty()) return;
  if (!block->owner->domain->fork_guard.is_inherited()) block->cache->tag_free(*block, tag);
}

void on_host_access(const Access& access) {
  const Block* block = access.region.block;
  if (block == nullptr) return;
  if (block->pool && block->pool->is_abandoned())
    throw Error(errc::closed, "this buffer's memory was destroyed with its GPU's context");
  const Domain& domain = *block->owner->domain;
  if (domain.on_host_access && !domain.fork_guard.is_inherited()) domain.on_host_access(access);
}

}  // namespace gantry::detail
