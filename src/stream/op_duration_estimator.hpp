#pragma once

#include "sync/backoff.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

namespace gantry::detail {

/// Estimates how long a stream's recent ops took on the device. One thread adds samples, and any may read.
class OpDurationEstimator {
 public:
  /// `retired_op_count` is cumulative, and `is_busy` means that more ops are in flight.
  void add_sample(Instant now, std::uint64_t retired_op_count, bool is_busy) {
    const auto op_count =
        static_cast<long>(retired_op_count - std::exchange(retired_op_count_, retired_op_count));
    const Clock::duration elapsed = now - std::exchange(sample_time_, now);
    // If the stream was idle for part of the interval, the sample is only an upper bound.
    if (std::exchange(was_busy_, is_busy) && is_busy) {
      estimate_.store(op_count > 0 ? elapsed / op_count : elapsed + get_estimate(),
                      std::memory_order_relaxed);
    } else if (op_count > 0) {
      estimate_.store(std::min(elapsed / op_count, get_estimate()), std::memory_order_relaxed);
    }
  }

  /// Zero while unknown.
  Clock::duration get_estimate() const { return estimate_.load(std::memory_order_relaxed); }

 private:
  std::atomic<Clock::duration> estimate_{};
  Instant sample_time_{};
  std::uint64_t retired_op_count_ = 0;
  bool was_busy_ = false;
};

}  // namespace gantry::detail
