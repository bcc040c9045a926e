// Which thread dispatches and polls a stream, and when.
#include "stream/stream_queue.hpp"

#include "stream/burst_detector.hpp"

#include <algorithm>
#include <format>

namespace gantry::detail {
namespace {

/// Reaches a submission when it is dispatched. It has the dependencies of its queue.
class DispatchTimeline final : public TimelineState {
 public:
  explicit DispatchTimeline(StreamQueue& queue)
      : TimelineState(queue.get_executor(), queue.name()), queue_(queue) {}
  void make_progress(std::uint64_t submission) override { queue_.dispatch_until(submission); }
  WaitReason get_wait_reason(std::uint64_t submission, std::size_t& cursor) const override {
    return queue_.get_wait_reason(submission, cursor);
  }
  std::string describe_wait(std::uint64_t submission, const WaitReason& reason) const override {
    return queue_.describe_wait(submission, reason);
  }
  bool has_fixed_inputs() const override { return false; }

 private:
  StreamQueue& queue_;
};

}  // namespace

StreamQueue::StreamQueue(const Setup& setup, std::string name, Priority priority, std::size_t index)
    : TimelineState(setup.executor, std::move(name)),
      core_{.completed = *this,
            .dispatched = std::make_shared<DispatchTimeline>(*this),
            .gpu = setup.gpu,
            .progress = setup.progress,
            .workers = setup.workers,
            .index = index,
            .device = setup.device,
            .stream =
                setup.device->create_stream(priority, [progress = setup.progress] { progress->wake(); })} {}

void StreamQueue::set_observer(std::shared_ptr<Observer> observer) {
  core_.needs_timestamps = observer && observer->needs_timestamps();
  core_.tracker.set_observer(observer.get());
  core_.observer = std::move(observer);
}

StreamQueue* StreamQueue::find_same_gpu_queue(const StreamCore& core, const Point& point) {
  auto* queue = dynamic_cast<StreamQueue*>(point.timeline.get());
  const bool is_same_gpu = queue != nullptr && &queue->core_ != &core && queue->core_.gpu == core.gpu;
  return is_same_gpu && !detail::is_reached(point) ? queue : nullptr;
}

void StreamQueue::request_event(std::uint64_t submission) {
  if (!core_.dispatched->is_reached(submission)) core_.events.request_event(submission);
}

void StreamQueue::push(Ops& ops) {
  for (const Op& op : ops) {
    const auto* wait = std::get_if<WaitOp>(&op.operation);
    StreamQueue* producer = wait != nullptr ? find_same_gpu_queue(core_, wait->point) : nullptr;
    if (producer != nullptr) producer->request_event(wait->point.value);
  }
  core_.submissions.push(ops);
}

void StreamQueue::start_dispatch(std::uint64_t submission, bool needs_submitter) {
  thread_local BurstDetector burst_detector;
  const bool is_in_burst = burst_detector.record_submission(poller_.follows_completed_wait(submission));
  const bool must_precede_raw_calls = core_.is_raw && get_thread_role() != ThreadRole::service &&
                                      !needs_submitter &&
                                      dispatcher_.get_calling_thread() != std::this_thread::get_id();
  switch (select_submit_action(
      {must_precede_raw_calls, core_.dispatched->is_reached(submission - 1), is_in_burst})) {
    case SubmitAction::dispatch_and_wait:
      while (!core_.dispatched->is_reached(submission) && !dispatcher_.is_blocked()) {
        dispatcher_.try_dispatch(DispatchCaller::application, submission);
        if (!core_.dispatched->is_reached(submission)) std::this_thread::yield();
      }
      break;
    case SubmitAction::try_dispatch:
      dispatcher_.try_dispatch(DispatchCaller::application, submission);
      burst_detector.restart_interval();
      break;
    case SubmitAction::wake_progress_thread:
      break;
    case SubmitAction::none:
      return;
  }
  const bool can_dispatch =
      core_.has_undispatched_work() && !dispatcher_.is_blocked() && !dispatcher_.is_assigned_to_worker();
  can_dispatch || core_.needs_timestamps ? core_.progress->wake() : core_.progress->wake_if_sleeping();
}

void StreamQueue::make_progress(std::uint64_t submission) {
  poller_.record_wait(submission);
  if (!core_.shares_hardware_queue() || poller_.is_in_lockstep()) dispatch_until(submission);
  poller_.poll_completions(submission);
}

void StreamQueue::dispatch_until(std::uint64_t submission) {
  if (core_.get_pending_op_count() > tuning.dispatch.max_waiter_backlog_ops ||
      core_.dispatched->is_reached(submission) || dispatcher_.is_blocked() ||
      dispatcher_.is_assigned_to_worker() || dispatcher_.is_locked())
    return;
  dispatcher_.try_dispatch(DispatchCaller::application, submission);
  const bool has_later_work = core_.has_undispatched_work() && core_.dispatched->is_reached(submission);
  has_later_work ? core_.progress->wake() : core_.progress->wake_if_sleeping();
}

void StreamQueue::on_waiter_added(std::uint64_t submission, bool is_first) {
  poller_.record_wait(submission);
  if (is_first) core_.progress->wake();
}

void StreamQueue::refresh() {
  poller_.record_wait(get_submitted_count());
  poller_.poll_completions(0, true);
}

bool StreamQueue::poll_awaited() {
  const std::uint64_t awaited = get_first_awaited();
  if (awaited == 0) return false;
  poller_.poll_completions(awaited);
  return !core_.tracker.is_empty();
}

PollUrgency StreamQueue::run_once(Instant now, bool& has_progressed) {
  has_progressed |= poller_.poll_on_schedule(now);
  if (core_.is_terminated) return PollUrgency::none;
  if (!core_.is_polled || !core_.tracker.is_empty()) poller_.check_health(now);
  if (core_.is_device_lost() && dispatcher_.get_calling_thread() != std::thread::id{}) fail_dispatched();

  if ((core_.has_undispatched_work() && (!dispatcher_.is_blocked() || core_.is_cancelled)) ||
      core_.is_device_lost()) {
    const std::uint64_t previous_position = core_.dispatched->get_position();
    const DispatchResult result =
        dispatcher_.try_dispatch(DispatchCaller::progress).value_or(DispatchResult::deferred);
    has_progressed |=
        result == DispatchResult::yielded || core_.dispatched->get_position() != previous_position;
    if (needs_dispatch_retry(result, core_.is_polled) && !dispatcher_.is_assigned_to_worker())
      return PollUrgency::continuous;
  }
  if (!core_.is_polled || core_.tracker.is_empty()) return PollUrgency::none;
  return is_awaited() || core_.needs_timestamps ? PollUrgency::continuous : PollUrgency::periodic;
}

/// After a device loss, without the dispatch lock: the callable that holds it may be waiting for these
/// submissions.
void StreamQueue::fail_dispatched() {
  DeferredReleases releases;
  retire_completed_work(*core_.gpu, releases);
  const std::uint64_t last_dispatched = core_.dispatched->get_position();
  for (std::uint64_t submission = get_position() + 1; submission <= last_dispatched; ++submission)
    set_failure(submission, get_device_loss()->get_failure(1));
  advance(last_dispatched);
}

void StreamQueue::cancel() {
  core_.is_cancelled = true;
  core_.progress->wake();
}

WaitReason StreamQueue::get_wait_reason(std::uint64_t submission, std::size_t& cursor) const {
  if (cursor++ > 0 || core_.dispatched->is_reached(submission)) return {};
  if (dispatcher_.get_calling_thread() == std::this_thread::get_id()) return {.is_stalled = true};
  return dispatcher_.get_wait_reason(submission);
}

std::string StreamQueue::describe_wait(std::uint64_t submission, const WaitReason& reason) const {
  std::string text = std::format("submission {} on {}", submission, name());
  if (reason.is_stalled) return text + ", behind the callable that is waiting";
  if (reason.input.timeline) return text;
  text += std::format(", while submission {} is running", get_position() + 1);
  constexpr const char* advice = ", which waits for all running kernels: call `preload` before they start";
  if (const auto device = core_.weak_device.lock(); device && device->is_loading_code())
    return text + "; CUDA is lazily loading a kernel" + advice;
  if (dispatcher_.get_calling_thread() != std::thread::id{})
    return text + "; its callable may be lazily loading a library" + advice;
  return text;
}

void retire_completed_work(const GpuState& gpu, DeferredReleases& releases) {
  // It counts markers, not results of `retire_markers`, since other threads may retire them too.
  std::uint64_t retired_count = 0;
  std::uint64_t previous_count = 0;
  do {
    previous_count = std::exchange(retired_count, 0);
    for (const auto& weak_queue : gpu.queues) {
      const auto queue = weak_queue.lock();
      if (!queue) continue;
      StreamCore& core = queue->get_core();
      if (!core.is_terminated) queue->get_poller().poll_completions(0, true, &releases);
      core.tracker.retire_markers(true, &releases);
      retired_count += core.tracker.get_retired_marker_count();
    }
  } while (retired_count != previous_count);
}

}  // namespace gantry::detail
