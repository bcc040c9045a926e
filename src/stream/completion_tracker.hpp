#pragma once

#include "hal/hal.hpp"
#include "layers/observer.hpp"
#include "stream/dispatch_policy.hpp"

#include <deque>

namespace gantry::detail {

class CompletionTracker;

/// What to do when a marker completes.
struct CompletionActions {
  std::vector<std::pair<std::uint64_t, FailurePtr>> failures;  ///< By submission.
  std::vector<std::function<void()>> host_finalizers;
  std::vector<std::shared_ptr<const void>> retained_objects;
  /// Submissions of other streams whose events the work waited for, so they have completed too.
  boost::container::small_vector<std::pair<CompletionTracker*, std::uint64_t>, 1> producers;
};

/// Destroying these runs the application's destructors, so do it only after all locks are released.
using DeferredReleases = std::vector<std::unique_ptr<CompletionActions>>;

/// A stream's in-flight work, as a list of completion markers. The dispatcher adds markers, and any thread
/// may retire them. That advances the timeline under `lock_`, so that the stream's handlers are queued in
/// order.
class CompletionTracker {
 public:
  CompletionTracker(TimelineState& timeline, const hal::Stream& stream, std::size_t stream_index)
      : timeline_(timeline), stream_(&stream), stream_index_(stream_index) {}
  void set_observer(Observer* observer) { observer_ = observer; }

  /// Those of the next marker.
  CompletionActions& get_next_actions();
  void add_host_finalizer(std::function<void()> finalizer);
  /// The marker follows `op_count` ops in total, and all submissions up to `submission`.
  void add_marker(std::uint64_t submission, std::uint64_t op_count, MarkerKind kind);
  /// Records that the event after `submission` is complete. It takes no lock.
  void confirm_event(std::uint64_t submission);
  /// The oldest marker's submission if that marker is an event, and otherwise 0.
  std::uint64_t get_submission_to_query() const {
    return submission_to_query_.load(std::memory_order_relaxed);
  }

  bool is_empty() const { return retired_marker_count_ == added_marker_count_; }
  std::uint64_t get_retired_marker_count() const { return retired_marker_count_; }
  std::uint64_t get_marked_op_count() const { return marked_op_count_; }
  std::uint64_t get_retired_op_count() const { return retired_op_count_; }
  /// The ops before the latest marker that are not retired.
  std::uint64_t get_unretired_op_count() const {
    const std::uint64_t retired = retired_op_count_;  // First, so that the difference cannot be negative.
    return marked_op_count_ - retired;
  }
  bool has_host_finalizers() const { return host_finalizer_count_ > 0; }

  /// Retires completed markers, and returns whether there were any. Unless `is_blocking`, it returns at once
  /// if another thread is retiring. A caller that holds a lock must pass `releases`.
  bool retire_markers(bool is_blocking, DeferredReleases* releases = nullptr);
  void wait_for_retiring_thread() { const std::scoped_lock lock(lock_); }
  /// Throws if the device is lost.
  void check_health();
  /// Fails all incomplete submissions. No host finalizer runs afterward.
  void fail_pending(const FailurePtr& cause, DeferredReleases& releases);
  /// Once the stream is idle or lost: stops using it, and releases all that its work retained.
  void detach_stream(DeferredReleases& releases);

 private:
  struct Marker {
    std::uint64_t counter_value;  ///< It is complete once the stream's counter reaches this.
    MarkerKind kind;
    std::uint64_t submission;
    std::uint64_t op_count;
    std::unique_ptr<CompletionActions> actions;
  };

  void update_submission_to_query();

  TimelineState& timeline_;
  const hal::Stream* stream_;  ///< Written under both locks, and read under either.
  std::size_t stream_index_;
  Observer* observer_ = nullptr;
  std::mutex health_mutex_;  ///< Apart from `lock_`, since a driver call may block.

  // Only the dispatcher uses these.
  std::unique_ptr<CompletionActions> next_actions_;
  std::uint64_t counter_marker_count_ = 0;

  alignas(64) SpinLock lock_;  ///< Guards `has_failed_` and `markers_`.
  std::atomic<std::uint64_t> added_marker_count_ = 0;
  std::atomic<std::uint64_t> retired_marker_count_ = 0;
  std::atomic<std::uint64_t> marked_op_count_ = 0;
  std::atomic<std::uint64_t> retired_op_count_ = 0;
  std::atomic<std::size_t> host_finalizer_count_ = 0;
  std::atomic<std::uint64_t> submission_to_query_ = 0;
  std::atomic<std::uint64_t> confirmed_submission_ = 0;
  bool has_failed_ = false;
  std::deque<Marker> markers_;
};

}  // namespace gantry::detail
