// Ops that block dispatch: waits for other points, and host steps.
#include "stream/stream_queue.hpp"

namespace gantry::detail {

bool Dispatcher::should_skip(const Op& op) {
  if (!failure_ || core_.is_cancelled) return failure_ != nullptr;
  const auto* wait = std::get_if<WaitOp>(&op.operation);
  if (wait == nullptr) return !op.runs_after_failure;
  set_dependency(wait->point);
  if (is_reached(wait->point)) return false;
  if (!failed_wait_)
    failed_wait_ = std::make_unique<FailedWait>(core_.completed, wait->point, [this] { resume_dispatch(); });
  if (!failed_wait_->should_skip()) return false;
  set_dependency({});
  return true;
}

// Streams of one GPU fail together, so one can wait for another's event. A wait for another GPU stays on the
// host, so that a fault of one GPU cannot leave the other waiting, or running on invalid data.
DispatchResult Dispatcher::dispatch_wait(const WaitOp& wait) {
  const std::uint64_t value = wait.point.value;
  if (StreamQueue* producer = StreamQueue::find_same_gpu_queue(core_, wait.point)) {
    StreamCore& producer_core = producer->get_core();
    if (!producer_core.dispatched->is_reached(value))
      return block_on(producer->get_dispatch_point(value), wait.point);
    producer_core.tracker.retire_markers(false, &releases_);
    if (const auto event = is_reached(wait.point) ? nullptr : producer->get_event_after(value)) {
      has_unmarked_work_ = true;
      call_or_fail_submission([&] {
        core_.stream->wait(*event);
        core_.tracker.get_next_actions().producers.emplace_back(&producer_core.tracker, value);
      });
      finish_op();
      return DispatchResult::continuing;
    }
  }
  // Stream order covers a wait for this stream's own work, unless that may have failed before a recovery.
  const bool is_implied = wait.point.timeline.get() == &core_.completed && value > last_failed_submission_;
  if (!is_implied && !is_reached(wait.point)) return block_on(wait.point, wait.point);
  if (!is_implied && wait.inherits_failure && !failure_) failure_ = get_failure(wait.point);
  finish_op();
  return DispatchResult::continuing;
}

DispatchResult Dispatcher::start_host_step(const StepOp& step) {
  if (step->requires_earlier_completion() && !is_earlier_work_complete(releases_))
    return DispatchResult::throttled;

  notify_started(1);
  const std::uint64_t submission = cursor_.get_submission_count() + 1;
  HostStep::StartResult started;
  call_or_fail_submission([&] { started = step->start(*core_.stream, core_.completed.at(submission)); });
  if (started.finalizer) core_.tracker.add_host_finalizer(std::move(started.finalizer));
  if (started.blocking_point.timeline) {
    blocker_.begin_step(step, std::move(started.blocking_point), submission);
  } else {
    has_unmarked_work_ = true;
    finish_op();
  }
  return DispatchResult::continuing;
}

DispatchResult Dispatcher::await_host_step() {
  const Point end = blocker_.get_point();
  if (!is_reached(end)) return block_on(end, end);
  failure_ = get_failure(end);
  blocker_.end_step();
  finish_op();
  return DispatchResult::continuing;
}

/// Blocks dispatch until `resume_point` is reached. `dependency` is what a diagnosis or a stall search sees.
DispatchResult Dispatcher::block_on(const Point& resume_point, const Point& dependency) {
  set_dependency(dependency);
  if (blocker_.is_blocked.exchange(true)) return DispatchResult::blocked;
  const auto waiter = resume_point.timeline->add_waiter(
      resume_point.value,
      [this, weak_owner = core_.completed.weak_from_this()](const FailurePtr&, Completions&) {
        if (const auto owner = weak_owner.lock()) resume_dispatch();
      });
  if (failed_wait_) {
    failed_wait_->set_waiter(resume_point.timeline, waiter);
    if (failed_wait_->has_changes())
      blocker_.is_blocked = false;  // Its notification came before the flag was set.
  }
  return is_blocked() ? DispatchResult::blocked : DispatchResult::continuing;
}

void Dispatcher::set_dependency(Point dependency) {
  if (!blocker_.set_point(std::move(dependency), cursor_.get_submission_count() + 1, failure_ != nullptr))
    return;
  core_.completed.notify_input_change(UINT64_MAX);
  core_.dispatched->notify_input_change(UINT64_MAX);
}

/// From any thread: makes the progress thread examine the next op again.
void Dispatcher::resume_dispatch() {
  blocker_.is_blocked = false;
  core_.progress->wake();
}

}  // namespace gantry::detail
