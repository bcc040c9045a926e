#pragma once

#include "stream/op_duration_estimator.hpp"
#include "stream/stream_core.hpp"

namespace gantry::detail {

/// Decides when to query the driver for a stream's completions and faults. Any thread may call it, except
/// where noted.
class alignas(64) CompletionPoller {
 public:
  explicit CompletionPoller(StreamCore& core) : core_(core) {}

  /// Records that the application waits for `submission`.
  void record_wait(std::uint64_t submission) {
    if (last_awaited_.load(std::memory_order_relaxed) < submission)
      last_awaited_.store(submission, std::memory_order_relaxed);
  }
  /// Whether the application waited for the submission before `submission`, and so probably will for this
  /// one.
  bool follows_wait(std::uint64_t submission) const {
    return last_awaited_.load(std::memory_order_relaxed) >= submission - 1;
  }
  /// The same, if that submission is also complete.
  bool follows_completed_wait(std::uint64_t submission) const {
    return follows_wait(submission) && core_.completed.is_reached(submission - 1);
  }
  /// Whether the application waits for each submission before it makes the next. Its thread is then free to
  /// dispatch.
  bool is_in_lockstep() const { return follows_completed_wait(core_.submissions.get_submission_count()); }

  /// Retires completed work, and returns whether there was any. It queries events only while `awaited` is in
  /// flight, unless that is 0. Unless `is_blocking`, it skips a query if another thread is making one or just
  /// has. A caller that holds a lock must pass `releases`.
  bool poll_completions(std::uint64_t awaited, bool is_blocking = false,
                        DeferredReleases* releases = nullptr);
  /// Whether the in-flight work is estimated to complete within `duration`.
  bool is_idle_within(Clock::duration duration, DeferredReleases& releases);
  StreamLoad get_load() const {
    return {op_duration_.get_estimate(), core_.tracker.get_unretired_op_count(),
            core_.progress->get_busy_client_count()};
  }

  /// For the progress thread: polls as closely as the waiters need, and everything periodically.
  bool poll_on_schedule(Instant now);
  /// For the progress thread: fails the GPU's `device_loss` if the driver reports a fault.
  void check_health(Instant now);

 private:
  StreamCore& core_;

  // Waiters write these.
  alignas(64) std::atomic<std::uint64_t> last_awaited_ = 0;
  SpinLock query_lock_;  ///< Held during event queries. It guards `next_query_`.
  Instant next_query_{};

  // Only the progress thread writes these.
  alignas(64) std::uint64_t checked_marker_count_ = 0;
  Instant next_health_check_{};
  Instant next_periodic_poll_{};
  OpDurationEstimator op_duration_;
};

}  // namespace gantry::detail
