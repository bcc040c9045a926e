#pragma once

#include "sync/timeline.hpp"

#include <functional>
#include <optional>
#include <span>

namespace gantry::detail {

/// A timeline that host code advances. It records the points that it depends on, for dependency traversals.
class HostTimeline final : public TimelineState {
 public:
  /// `is_application_signaled` means that only the application, or a submission that lists it, signals it.
  HostTimeline(std::shared_ptr<ExecutorBase> executor, std::string name, bool is_application_signaled = false)
      : TimelineState(std::move(executor), std::move(name)),
        is_application_signaled_(is_application_signaled) {}

  /// Records that `value` depends on `source`. Unless `is_application_signaled`, call it before any wait for
  /// `value`.
  void add_dependency(std::uint64_t value, const Point& source);
  /// Adds that dependency, and reaches `value` when `source` succeeds. If `source` fails, the timeline fails
  /// permanently.
  void signal_after(std::uint64_t value, const Point& source);

  /// For a timeline with one point: runs `task`, and returns its exception as a failure. Meanwhile the point
  /// is stalled for the calling thread, which cannot wait for itself.
  FailurePtr run_task(const std::function<void()>& task);

  WaitReason get_wait_reason(std::uint64_t value, std::size_t& cursor) const override;
  std::string describe_wait(std::uint64_t value, const WaitReason& reason) const override;
  bool has_fixed_inputs() const override { return !is_application_signaled_; }
  void set_stall_hint(const Point& input) override;
  Point get_stall_hint() const override;

  /// For a host step that is queued: its index in the `StepQueue`, whose mutex guards this.
  std::optional<std::uint64_t> step_index;

 private:
  struct Source {
    std::weak_ptr<TimelineState> timeline;
    std::uint64_t value = 0;

    Point get_point() const { return {timeline.lock(), value}; }
  };

  bool is_application_signaled_;
  std::atomic<std::thread::id> task_thread_;
  mutable std::mutex mutex_;                      ///< Guards the members below.
  std::multimap<std::uint64_t, Source> signals_;  ///< If `is_application_signaled_`: what signals each value.
  boost::container::small_vector<Source, 1> inputs_;  ///< Otherwise: all that its one point waits for.
  Source stall_hint_;
};

/// Returns a point that is reached when all `points` are, with the first failure in list order.
Point join_points(std::span<const Point> points);

}  // namespace gantry::detail
