#include "memory/block_index.hpp"

#include "memory/cache.hpp"

#include <pthread.h>

#include <algorithm>

namespace gantry::detail {

BlockIndex& BlockIndex::get_instance() {
  // It is never destroyed, since a buffer may be released after static destructors have run.
  alignas(BlockIndex) static std::byte storage[sizeof(BlockIndex)];
  static BlockIndex* const instance = [] {
    // In a child, the inherited lock may be held, and the inherited blocks must not be used.
    pthread_atfork(nullptr, nullptr, [] { new (storage) BlockIndex; });
    return new (storage) BlockIndex;
  }();
  return *instance;
}

void BlockIndex::add_block(Block& block) {
  const auto [begin, size] = get_address_range(block);
  const std::scoped_lock lock(mutex_);
  blocks_[begin] = &block;
  min_address_ = std::min(min_address_.load(), begin);
  max_address_ = std::max(max_address_.load(), begin + size);
}

void BlockIndex::remove_block(const std::byte* data) {
  const std::scoped_lock lock(mutex_);
  blocks_.erase(reinterpret_cast<std::uintptr_t>(data));
}

BlockIndex::AddressRange BlockIndex::get_bounds() const {
  const std::uintptr_t begin = min_address_;
  return {begin, std::max(begin, max_address_.load()) - begin};
}

BlockRef BlockIndex::find_live_block(std::uintptr_t address) const {
  const std::shared_lock lock(mutex_);
  const auto next = blocks_.upper_bound(address);
  if (next == blocks_.begin()) return {};
  Block& block = *std::prev(next)->second;
  if (!get_address_range(block).contains(address) || !block.cache->retain_if_live(block)) return {};
  return BlockRef::adopt(&block);
}

}  // namespace gantry::detail
