#pragma once

#include "memory/block.hpp"

#include <map>
#include <shared_mutex>

namespace gantry::detail {

/// Maps addresses to the blocks that pools have allocated from their heaps, whether live or released. Reuse
/// of a cached block does not change it. Thread-safe.
class BlockIndex {
 public:
  /// The index of all topologies, since a command buffer belongs to none. A forked child's starts empty.
  static BlockIndex& get_instance();

  /// `block` must have its cache.
  void add_block(Block& block);
  /// Call it before the block at `data` is deleted or its memory is freed.
  void remove_block(const std::byte* data);

  /// Encloses every block that was added. It rejects most values that are not pointers without a lock.
  struct AddressRange {
    std::uintptr_t begin = 0;
    std::uintptr_t size = 0;

    bool contains(std::uintptr_t address) const { return address - begin < size; }
  };
  AddressRange get_bounds() const;

  /// A new reference to the live block that contains `address`, or null.
  BlockRef find_live_block(std::uintptr_t address) const;

 private:
  std::atomic<std::uintptr_t> min_address_ = UINTPTR_MAX;
  std::atomic<std::uintptr_t> max_address_ = 0;  ///< Exclusive.
  alignas(64) mutable std::shared_mutex mutex_;  ///< Guards `blocks_` and writes to the bounds.
  std::map<std::uintptr_t, Block*> blocks_;      ///< By their first address.
};

inline BlockIndex::AddressRange get_address_range(const Block& block) {
  return {reinterpret_cast<std::uintptr_t>(block.data), block.capacity};
}

}  // namespace gantry::detail
