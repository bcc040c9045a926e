#pragma once

#include "sync/backoff.hpp"
#include "sync/tuning.hpp"

#include <atomic>

namespace gantry::detail {

/// The number of hardware queues that a GPU's streams share, in all of its slices. Work that waits in one
/// blocks other streams' work behind it. It is `CUDA_DEVICE_MAX_CONNECTIONS` if that is from 1 to 32, else 8.
std::size_t read_hardware_queue_count();

/// Tracks whether a GPU has recently had more busy streams than hardware queues. Thread-safe.
class QueueContentionMonitor {
 public:
  std::size_t get_hardware_queue_count() const { return hardware_queue_count_; }

  /// Each device of the GPU calls it with its previous and current number of busy streams.
  void update_busy_count(std::size_t previous_count, std::size_t busy_count, Instant now) {
    const std::size_t total_count = busy_count == previous_count
                                        ? total_busy_count_.load()
                                        : total_busy_count_ += busy_count - previous_count;
    const Instant contended_until = contended_until_;
    if (total_count > hardware_queue_count_) {
      const Instant extended = now + tuning.wait.contention_hold_time;
      if (contended_until < extended - tuning.wait.contention_refresh_interval) contended_until_ = extended;
    } else if (contended_until != Instant{} && contended_until < now) {
      contended_until_ = Instant{};
    }
  }

  bool is_contended() const { return contended_until_.load(std::memory_order_relaxed) != Instant{}; }

 private:
  std::atomic<std::size_t> total_busy_count_ = 0;
  alignas(64) std::atomic<Instant> contended_until_{};
  const std::size_t hardware_queue_count_ = read_hardware_queue_count();
};

}  // namespace gantry::detail
