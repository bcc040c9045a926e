#pragma once

#include "sync/dependency_monitor.hpp"
#include "sync/host_timeline.hpp"
#include "sync/wakeup_event.hpp"

#include <deque>

namespace gantry::detail {

/// The host steps of one executor that are ready to run. Any thread may push; only the executor's runs them.
class StepQueue {
 public:
  struct Step {
    std::shared_ptr<HostTimeline> result;  ///< What the step completes, if anything.
    std::function<void()> body;            ///< Must not throw.
  };

  explicit StepQueue(const ExecutorBase& executor) : executor_(executor) {}

  /// Moves `step` in. After `close` it leaves `step` unchanged and returns false.
  bool push_step(Step& step);
  /// Call it once for each pushed step. Runs the oldest, unless a `RequiredSteps` has run that already.
  void run_oldest_step();
  /// Rejects new steps, and fails the results of those that are queued.
  void close();

  /// What the executor's thread sleeps on in a blocking wait. It is notified whenever
  /// `RequiredSteps::run_next_step` may have a step to run.
  const std::shared_ptr<WakeupEvent>& get_wakeup_event() const { return wakeup_event_; }

 private:
  friend class RequiredSteps;

  void run_step(const Step& step, std::unique_lock<std::mutex> lock);

  const ExecutorBase& executor_;
  std::mutex mutex_;        ///< Guards `steps_`, `first_index_`, `is_closed_` and each result's `step_index`.
  std::deque<Step> steps_;  ///< A step that ran out of order leaves an empty entry.
  std::uint64_t first_index_ = 0;  ///< Of `steps_.front()`, among all steps that were ever pushed.
  std::atomic<std::size_t> ready_count_ = 0;
  bool is_closed_ = false;
  std::shared_ptr<WakeupEvent> wakeup_event_ = std::make_shared<WakeupEvent>();
};

/// For a blocking wait on an executor's thread: the steps of that executor that the awaited point depends on.
/// No other thread can run them. It traverses the dependencies once, and only if a step is ready.
class RequiredSteps {
 public:
  /// `queue` and `awaited` must outlive it.
  RequiredSteps(StepQueue& queue, const Point& awaited);

  /// Runs the oldest required step that is ready. Returns false if there is none.
  bool run_next_step();

 private:
  void add_dependencies(const Point& root);

  StepQueue& queue_;
  const Point& awaited_;
  DependencyMonitor monitor_;
  /// The first step that has not been looked up in `unready_results_`. Empty before the first traversal.
  std::optional<std::uint64_t> next_index_;
  std::set<std::weak_ptr<TimelineState>, std::owner_less<>> unready_results_;
  std::set<std::uint64_t> ready_indices_;
};

}  // namespace gantry::detail
