#pragma once

#include "sync/backoff.hpp"
#include "sync/tuning.hpp"

namespace gantry::detail {

/// Detects that one thread submits in quick succession, to any streams. The submitter dispatches the first
/// few submissions itself. Only a longer burst is worth the progress thread's time, and the batching that it
/// allows.
class BurstDetector {
 public:
  /// Returns whether this submission is part of a burst. `follows_completed_wait` means that the stream's
  /// previous submission was awaited and is complete.
  bool record_submission(bool follows_completed_wait) {
    const Tuning::Dispatch& limits = tuning.dispatch;
    const Instant now = Clock::now();
    const auto max_interval =
        follows_completed_wait ? limits.max_burst_interval_after_wait : limits.max_burst_interval;
    length_ = now - interval_start_ > max_interval ? 0 : std::min(length_ + 1, limits.burst_submission_count);
    interval_start_ = now;
    return length_ == limits.burst_submission_count;
  }

  /// Call it after dispatching, whose time does not count toward the interval.
  void restart_interval() { interval_start_ = Clock::now(); }

 private:
  Instant interval_start_{};
  int length_ = 0;
};

}  // namespace gantry::detail
