// Statistics and release of all of a device's memory.
#include "runtime/state.hpp"

#include <gantry/device.hpp>

namespace gantry {

MemoryStats Device::memory() const {
  const hal::MemorySizes sizes = state_->endpoint->get_device()->get_memory_sizes();
  MemoryStats stats{sizes.total, sizes.free};
  for (const auto& each : state_->pools) {
    const PoolStats& pool = stats.pools.emplace_back(each->stats());
    stats.reclaimable += pool.reserved - std::min(pool.reserved, pool.live);
  }
  const PoolStats& default_pool = stats.pools.front();
  stats.available = std::min(default_pool.limit - default_pool.live, stats.free + stats.reclaimable);
  stats.pools.push_back(pinned_pool().stats());
  return stats;
}

std::optional<MemoryStats> Device::try_memory(std::string& reason) const {
  try {
    reason.clear();
    return memory();
  } catch (const Error& error) {
    reason = error.what();
    return std::nullopt;
  }
}

std::uint64_t Device::release_memory() const {
  error_code failure;  // Ignored: failed work is complete too.
  done().wait(failure);
  std::vector pools = state_->pools;
  pools.push_back(state_->endpoint->pinned_pool);
  std::uint64_t live_bytes = 0;
  for (const auto& pool : pools) {
    pool->trim();
    live_bytes += pool->stats().live;
  }
  return live_bytes;
}

}  // namespace gantry
