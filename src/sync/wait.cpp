#include "sync/wait.hpp"

#include "sync/step_queue.hpp"
#include "sync/threads.hpp"
#include "sync/tuning.hpp"

#include <algorithm>
#include <optional>

namespace gantry::detail {
namespace {

thread_local StepQueue* thread_step_queue = nullptr;

/// One thread's wait for a point, which must have a timeline and outlive it.
class BlockingWait {
 public:
  explicit BlockingWait(const Point& point)
      : point_(point),
        steps_(thread_step_queue != nullptr ? std::make_optional<RequiredSteps>(*thread_step_queue, point)
                                            : std::nullopt) {
    require_same_process(point);
  }

  bool wait_until(Instant deadline) {
    point_.timeline->make_progress(point_.value);
    return poll_until(deadline) || sleep_until(deadline);
  }

 private:
  bool poll_until(Instant deadline);
  bool sleep_until(Instant deadline);
  bool run_next_step() { return steps_ && steps_->run_next_step(); }

  const Point& point_;
  std::optional<RequiredSteps> steps_;  ///< Only on an executor's thread.
};

bool BlockingWait::poll_until(Instant deadline) {
  TimelineState& timeline = *point_.timeline;
  const std::uint64_t value = point_.value;
  const WaitPolicy wait_policy = timeline.get_wait_policy();
  Instant now = Clock::now();
  const Instant poll_deadline = std::min(deadline, now + tuning.wait.max_poll_time);
  Backoff backoff(wait_policy, timeline.typical_wait.load(std::memory_order_relaxed), now);
  std::optional<ScopedTimerSlack> timer_slack;
  for (unsigned iteration = 1; !timeline.is_reached(value); ++iteration) {
    if (backoff.should_spin(now, now < poll_deadline)) {
      wait_policy.spin();
      if (iteration % tuning.wait.spins_per_clock_read != 0 && !wait_policy.cpus_oversubscribed) {
        timeline.make_progress(value);
        continue;
      }
    } else if (timeline.is_polled()) {
      if (!timer_slack) timer_slack.emplace();
      std::this_thread::sleep_until(std::min(poll_deadline, now + backoff.get_sleep_duration(now)));
    } else {
      break;
    }
    while (run_next_step() && !timeline.is_reached(value) && Clock::now() < deadline) {
    }
    timeline.make_progress(value);
    now = Clock::now();
    if (now >= (wait_policy.mode == Completion::spin && timeline.is_polled() ? deadline : poll_deadline))
      break;
  }
  backoff.restart(now);
  timeline.typical_wait.store(backoff.get_typical_wait(), std::memory_order_relaxed);
  return timeline.is_reached(value);
}

bool BlockingWait::sleep_until(Instant deadline) {
  const auto wakeup_event = steps_ ? thread_step_queue->get_wakeup_event() : std::make_shared<WakeupEvent>();
  const auto waiter_id = point_.timeline->add_waiter(
      point_.value, [wakeup_event](const FailurePtr&, Completions&) { wakeup_event->notify(); });
  while (wakeup_event->reset(), !is_reached(point_) && Clock::now() < deadline) {
    // A step's own wait resets the same event, so every condition is tested again after a step.
    if (!run_next_step()) wakeup_event->wait_until(deadline);
  }
  point_.timeline->remove_waiter(waiter_id);
  return is_reached(point_);
}

}  // namespace

bool wait_until(const Point& point, Instant deadline) {
  return is_reached(point) || BlockingWait(point).wait_until(deadline);
}

bool wait_unless_stalled(const Point& point, Clock::duration timeout) {
  if (is_reached(point)) return true;
  const auto check_interval = std::clamp<Clock::duration>(timeout, tuning.wait.min_stall_check_interval,
                                                          tuning.wait.max_stall_check_interval);
  BlockingWait wait(point);
  std::unique_ptr<StallDetector> detector;
  Instant deadline = get_deadline_after(timeout);
  while (!wait.wait_until(get_deadline_after(check_interval))) {
    if (!detector) detector = std::make_unique<StallDetector>(point, [] {});
    if (!detector->detect_stall()) {
      deadline = get_deadline_after(timeout);
    } else if (Clock::now() >= deadline) {
      return false;
    }
  }
  return true;
}

void set_thread_step_queue(StepQueue* queue) { thread_step_queue = queue; }

}  // namespace gantry::detail
