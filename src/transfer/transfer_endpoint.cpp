#include "transfer/transfer_endpoint.hpp"

#include "sync/tuning.hpp"

#include <algorithm>

namespace gantry::detail {

TransferEndpoint::TransferEndpoint(std::shared_ptr<hal::Device> device, std::size_t device_index,
                                   std::size_t device_count)
    : index(device_index), routes_(device_count), device_(std::move(device)) {
  for (std::size_t other_index = 0; other_index < device_count; ++other_index)
    set_route(other_index, other_index == index ? Route::local : Route::host);
}

std::shared_ptr<hal::Device> TransferEndpoint::get_device() const {
  fork_guard_.require_same_process();
  const std::scoped_lock lock(mutex_);
  if (!device_) make_closed_failure()->raise();
  return device_;
}

bool TransferEndpoint::can_access(const Region& region) const {
  const MemoryLocation location = get_location(region);
  if (location != MemoryLocation::device) return location == MemoryLocation::pinned || !gpu;
  if (std::ranges::count(region.block->owner->excluded_devices, index) > 0) return false;
  const std::size_t owner = region.block->owner->device;
  return owner < routes_.size() && has_link_to(owner);  // It may belong to another topology.
}

std::size_t TransferEndpoint::claim_copy_threads(std::size_t requested_count) {
  constexpr std::size_t reserved = tuning.transfer.reserved_cpu_count;
  const std::size_t max_count = std::clamp<std::size_t>(workers->get_cpu_count(), reserved + 1,
                                                        tuning.transfer.max_copy_threads + reserved) -
                                reserved;
  const std::size_t count = std::clamp<std::size_t>(
      requested_count, 1, max_count - std::min(max_count - 1, copy_thread_count_.load()));
  copy_thread_count_ += count;
  return count;
}

TransferEndpoint::Lease TransferEndpoint::lease_stream() {
  std::unique_lock lock(mutex_);
  if (idle_streams_.empty()) {
    lock.unlock();
    return {new InternalStream(*get_device(), wait_policy), LeaseDeleter{this}};
  }
  Lease stream(idle_streams_.back().release(), LeaseDeleter{this});
  idle_streams_.pop_back();
  return stream;
}

void TransferEndpoint::LeaseDeleter::operator()(InternalStream* stream) const noexcept {
  std::unique_ptr<InternalStream> owned(stream);
  try {
    owned->synchronize();
  } catch (const std::runtime_error&) {
    return;  // The device is lost, or a host stream's thread cannot start. The next user detects that.
  }
  const std::scoped_lock lock(endpoint->mutex_);
  endpoint->idle_streams_.push_back(std::move(owned));
}

void TransferEndpoint::close() {
  const std::scoped_lock lock(mutex_);
  idle_streams_.clear();
  device_.reset();
}

}  // namespace gantry::detail
