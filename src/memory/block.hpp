#pragma once

#include "sync/timeline.hpp"

#include <gantry/pool.hpp>
#include <gantry/view.hpp>

#include <functional>

namespace gantry::detail {

class BlockCache;

/// Determines which devices can access the memory.
enum class MemoryLocation { device, pinned, pageable };

/// Identifies a topology for blocks, which may outlive it.
struct Domain {
  std::function<void(const Access&)> on_host_access;
  ForkGuard fork_guard;
};

struct Owner {
  std::shared_ptr<const Domain> domain;
  std::size_t device = 0;  ///< An index into the plan's devices.
  std::string device_name;
  MemoryLocation location = MemoryLocation::device;
  /// Indices of the devices that cannot access this external memory even with peer access.
  std::vector<std::size_t> excluded_devices{};
};

/// One allocation. Submissions do not own it, but record their points in it. Once its last reference is
/// released, its cache holds it until those points are reached.
struct Block {
  std::atomic<std::uint32_t> references = 1;
  std::atomic<bool> is_eager = false;  ///< Freed to the driver, not to the cache.
  std::byte* data = nullptr;
  std::size_t capacity = 0;
  BlockCache* cache = nullptr;  ///< Null for external memory.
  TagStats* tag = nullptr;
  TagStats* free_tag = nullptr;  ///< Replaces `tag` when the block is released.
  Block* next = nullptr;         ///< In a cache's free list.

  /// The stream that allocated it, if any. Only that stream's submitter writes the next two members.
  TimelineState* allocation_stream = nullptr;
  std::uint64_t ready_value =
      0;  ///< Other streams wait for this value: the zeroing, or the last owner's work.
  std::uint64_t last_use = 0;

  SpinLock lock;  ///< Guards `other_uses` while the block is live.
  boost::container::small_vector<Point, 1> other_uses;

  std::shared_ptr<const Owner> owner;
  std::shared_ptr<PoolState> pool;
  std::shared_ptr<void> metadata;  ///< The validation layer's own data.

  void record_use(TimelineState& stream, std::uint64_t value) {
    if (&stream == allocation_stream) {
      last_use = value;
    } else {
      record_other_use(stream, value);
    }
  }

  /// For a released block: removes reached points from `other_uses`, and returns whether none remains.
  bool prune_other_uses();
  /// For a released block: whether all uses have completed.
  bool is_idle() {
    return prune_other_uses() && (allocation_stream == nullptr || allocation_stream->is_reached(last_use));
  }

 private:
  void record_other_use(TimelineState& stream, std::uint64_t value);
};

inline MemoryLocation get_location(const Region& region) {
  return region.block ? region.block->owner->location : MemoryLocation::pageable;
}

}  // namespace gantry::detail
