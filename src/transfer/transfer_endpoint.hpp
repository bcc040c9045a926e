#pragma once

#include "memory/pool.hpp"
#include "transfer/internal_stream.hpp"

#include <gantry/plan.hpp>

namespace gantry::detail {

/// The state of a device that transfers use. Thread-safe once its topology is open.
class TransferEndpoint {
 public:
  /// Initially every route to another device is `Route::host`.
  TransferEndpoint(std::shared_ptr<hal::Device> device, std::size_t device_index, std::size_t device_count);

  const std::size_t index;  ///< Into the plan's devices.
  std::string name;
  std::optional<int> gpu;
  WaitPolicy wait_policy;
  std::shared_ptr<Workers> workers;
  std::shared_ptr<PoolState> pinned_pool;

  /// The route to the device itself is `Route::local`.
  Route get_route(std::size_t other_index) const {
    return routes_[other_index].load(std::memory_order_acquire);
  }
  bool has_link_to(std::size_t other_index) const { return get_route(other_index) != Route::host; }
  void set_route(std::size_t other_index, Route route) {
    routes_[other_index].store(route, std::memory_order_release);
  }

  /// Throws once closed.
  std::shared_ptr<hal::Device> get_device() const;
  /// Whether kernels on this device can access `region`.
  bool can_access(const Region& region) const;

  /// Reserves from 1 to `requested_count` threads for staging, within the CPUs that other copies leave free.
  /// Returns their number.
  std::size_t claim_copy_threads(std::size_t requested_count);
  void release_copy_threads(std::size_t count) { copy_thread_count_ -= count; }

  /// Waits for the work of `stream`, and returns it to `endpoint`.
  struct LeaseDeleter {
    TransferEndpoint* endpoint;
    void operator()(InternalStream* stream) const noexcept;
  };
  using Lease = std::unique_ptr<InternalStream, LeaseDeleter>;
  Lease lease_stream();

  /// Call it once no stream is leased.
  void close();

 private:
  std::vector<std::atomic<Route>> routes_;
  std::atomic<std::size_t> copy_thread_count_ = 0;
  ForkGuard fork_guard_;
  mutable std::mutex mutex_;  ///< Guards the members below.
  std::shared_ptr<hal::Device> device_;
  std::vector<std::unique_ptr<InternalStream>> idle_streams_;
};

using TransferEndpoints = std::vector<std::shared_ptr<TransferEndpoint>>;

}  // namespace gantry::detail
