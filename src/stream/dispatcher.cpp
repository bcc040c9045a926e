// The dispatch loop, and the termination of a stream.
#include "stream/dispatcher.hpp"

#include "base/checks.hpp"
#include "stream/stream_queue.hpp"

namespace gantry::detail {

Dispatcher::Dispatcher(StreamCore& core, CompletionPoller& poller)
    : core_(core),
      poller_(poller),
      graph_cache_(core.device->get_properties().multiprocessors,
                   std::bind_front(&Dispatcher::instantiate_graph, this)) {}

std::optional<DispatchResult> Dispatcher::try_dispatch(DispatchCaller caller, std::uint64_t last_submission) {
  // These two run the application's destructors, so they outlive the lock.
  Ops discarded_ops;
  DeferredReleases releases;

  if (core_.gpu->quiescer.is_active()) return std::nullopt;
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock || (is_assigned_to_worker_ && caller != DispatchCaller::worker)) return std::nullopt;
  is_assigned_to_worker_.store(false, std::memory_order_relaxed);
  if (!core_.stream) return DispatchResult::drained;

  const DispatchResult result = dispatch_ops(caller, last_submission);
  releases.swap(releases_);
  if (core_.is_terminated) {
    cursor_.refill(core_.submissions, true);
    discarded_ops = cursor_.extract_ops();
  }
  if (result != DispatchResult::needs_worker) return result;

  is_assigned_to_worker_ = true;
  failure_ = core_.workers->try_run([this, owner = core_.completed.shared_from_this()] {
    while (!try_dispatch(DispatchCaller::worker)) std::this_thread::yield();
    core_.progress->wake();
  });
  if (!failure_) return result;
  is_assigned_to_worker_ = false;  // The next call skips the callable, and fails its submission.
  core_.progress->wake();
  return DispatchResult::yielded;
}

DispatchResult Dispatcher::dispatch_ops(DispatchCaller caller, std::uint64_t last_submission) {
  GANTRY_ASSERT(lock_.is_locked());
  if (core_.is_terminated) return DispatchResult::drained;
  if (core_.is_device_lost()) return terminate_after_loss();
  if (is_blocked() && !core_.is_cancelled) return DispatchResult::blocked;

  const std::uint64_t max_op_count = cursor_.get_op_count() + max_launches_per_graph;
  const auto should_yield = [&] {
    if (cursor_.get_submission_count() >= last_submission || cursor_.get_op_count() >= max_op_count)
      return true;
    // Round-robin among streams, so that one's next launch does not delay another's first.
    return has_launched_ && !cursor_.get_remaining_ops().empty() &&
           (caller == DispatchCaller::progress ||
            (core_.shares_hardware_queue() && !poller_.is_in_lockstep()));
  };
  DispatchResult result = DispatchResult::continuing;
  try {
    for (has_launched_ = false; result == DispatchResult::continuing;)
      result = should_yield() ? DispatchResult::yielded : dispatch_next_op(caller);
    insert_failure_marker();
  } catch (const Error& error) {  // The device is lost, or cannot even insert a marker.
    core_.gpu->device_loss->fail(make_loss_failure(error));
    return terminate_after_loss();
  } catch (const std::system_error& error) {  // A host stream starts its thread at its first op.
    lacks_host_thread_ = true;
    core_.gpu->device_loss->fail(make_failure(
        errc::device_lost, "cannot start the thread of " + core_.completed.name() + ": " + error.what()));
    return terminate_after_loss();
  }
  core_.dispatched->advance(cursor_.get_submission_count());
  return result;
}

DispatchResult Dispatcher::dispatch_next_op(DispatchCaller caller) {
  if (blocker_.has_running_step()) return await_host_step();
  if (!cursor_.refill(core_.submissions, core_.is_terminated)) return DispatchResult::drained;
  if (core_.is_cancelled && !failure_) failure_ = make_closed_failure();

  const Op& op = cursor_.get_remaining_ops().front();
  if (std::holds_alternative<RecoverOp>(op.operation) && !core_.is_cancelled) {
    failure_ = nullptr;
    set_dependency({});  // It may own the failure.
  }
  if (failure_ && caller == DispatchCaller::application && std::holds_alternative<WaitOp>(op.operation)) {
    core_.progress->wake();  // To this thread, a host step that it is running would look stalled.
    return DispatchResult::yielded;
  }
  if (should_skip(op)) {
    finish_op();
    return DispatchResult::continuing;
  }
  insert_failure_marker();
  if (const auto* wait = std::get_if<WaitOp>(&op.operation)) return dispatch_wait(*wait);
  if (should_throttle(caller)) return DispatchResult::throttled;
  if (std::holds_alternative<hal::Launch>(op.operation)) return dispatch_launches(caller);
  if (const auto* step = std::get_if<StepOp>(&op.operation)) return start_host_step(*step);
  if (const auto* call = std::get_if<CallOp>(&op.operation)) return dispatch_callable(*call, caller);

  notify_started(1);
  if (const auto* copy = std::get_if<hal::Copy>(&op.operation)) {
    has_unmarked_work_ = true;
    call_or_fail_submission([&] { core_.stream->copy(*copy); });
  }
  finish_op();
  return DispatchResult::continuing;
}

DispatchResult Dispatcher::dispatch_callable(const CallOp& call, DispatchCaller caller) {
  if (core_.tracker.has_host_finalizers() && !is_earlier_work_complete(releases_))
    return DispatchResult::throttled;
  if (caller != DispatchCaller::worker) return DispatchResult::needs_worker;
  notify_started(1);
  has_unmarked_work_ = true;
  core_.dispatched->advance(cursor_.get_submission_count());  // The callable may block.
  core_.progress->wake_if_sleeping();
  calling_thread_ = std::this_thread::get_id();
  try {
    core_.stream->call_native(call.enqueue);
  } catch (...) {
    failure_ = get_current_failure();
  }
  calling_thread_ = std::thread::id{};
  if (failure_) core_.stream->check_health();  // A device loss takes precedence as the cause.
  finish_op();
  return DispatchResult::continuing;
}

bool Dispatcher::should_throttle(DispatchCaller caller) {
  const auto has_too_many_ops = [this] {
    return get_in_flight_op_count() > tuning.dispatch.max_in_flight_ops;
  };
  if (has_too_many_ops() && (!poller_.poll_completions(0, false, &releases_) || has_too_many_ops()))
    return true;
  if (!may_defer(caller) || !core_.is_polled) return false;

  const std::size_t hardware_queue_count = core_.gpu->contention_monitor->get_hardware_queue_count();
  const StreamLoad load = poller_.get_load();
  if (!would_block_hardware_queue(load, hardware_queue_count)) return false;
  const bool may_await_callable =
      load.op_duration > tuning.dispatch.stalled_op_duration &&
      cursor_.get_submission_count() < core_.submissions.get_last_callable_submission();
  if (may_await_callable) return false;
  poller_.poll_completions(0, false, &releases_);
  return would_block_hardware_queue(poller_.get_load(), hardware_queue_count);
}

void Dispatcher::notify_started(std::size_t op_count) {
  if (core_.observer) core_.observer->on_started(core_.index, cursor_.get_submission_at(op_count - 1));
}

DispatchResult Dispatcher::terminate_after_loss() {
  if (blocker_.has_running_step()) {
    blocker_.cancel_running_step();
    if (!is_reached(blocker_.get_point()))
      return DispatchResult::deferred;  // It may still be copying on another GPU.
  }
  retire_completed_work(*core_.gpu, releases_);
  fail_pending(core_.gpu->device_loss->get_failure(1), releases_);
  return DispatchResult::drained;
}

void Dispatcher::fail_pending(const FailurePtr& cause, DeferredReleases& releases) {
  blocker_.cancel_running_step();
  core_.is_terminated = true;
  poller_.poll_completions(0, true, &releases);
  core_.tracker.fail_pending(cause, releases);
  core_.dispatched->fail(cause);
}

bool Dispatcher::is_idle() {
  DeferredReleases releases;
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock) return false;
  if (lacks_host_thread_) return true;
  try {
    core_.tracker.check_health();
    if (cursor_.get_op_count() != core_.tracker.get_marked_op_count()) insert_marker();
  } catch (const Error&) {
    return true;  // A lost device runs nothing.
  }
  poller_.poll_completions(0, true, &releases);
  return core_.tracker.is_empty();
}

void Dispatcher::release() {
  Ops taken_ops;
  Ops queued_ops;
  DeferredReleases releases;
  const std::scoped_lock lock(lock_);
  taken_ops = cursor_.extract_ops();
  core_.submissions.try_take_ops(queued_ops);
  releases.swap(releases_);
  failed_wait_.reset();
  blocker_.clear();
  core_.tracker.detach_stream(releases);
  core_.events.clear();
  graph_cache_.clear();
  core_.stream.reset();
  core_.device.reset();
}

}  // namespace gantry::detail
