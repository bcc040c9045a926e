// Completion markers and events after dispatched ops.
#include "stream/dispatcher.hpp"

namespace gantry::detail {

/// Moves past the next op. Returns whether it was the last of its submission.
bool Dispatcher::advance_cursor() {
  Op& op = cursor_.advance();
  if (op.keep_alive) core_.tracker.get_next_actions().retained_objects.push_back(std::move(op.keep_alive));
  // Clearing an op that owns nothing would only take its cache lines from the submitter.
  const auto* launch = std::get_if<hal::Launch>(&op.operation);
  if (launch == nullptr || launch->arguments.is_shared()) op.operation = {};
  if (op.is_last) has_last_submission_failed_ = failure_ != nullptr;
  return op.is_last;
}

/// Moves past the next op, and inserts a marker if it was the last of its submission.
void Dispatcher::finish_op() {
  if (failed_wait_) failed_wait_.reset();
  if (!advance_cursor()) {
    // Markers within a long submission let its ops retire, so that dispatch is not throttled indefinitely.
    if (cursor_.get_op_count() - core_.tracker.get_marked_op_count() >= max_launches_per_graph)
      insert_marker();
    return;
  }
  const std::uint64_t submission = cursor_.get_submission_count();
  if (has_last_submission_failed_) {
    core_.tracker.get_next_actions().failures.emplace_back(submission, failure_);
    last_failed_submission_ = submission;
    direct_launch_count_ = 0;
  } else {
    insert_end_marker();
  }
  core_.events.remove_requests(submission);
}

void Dispatcher::finish_graph_node(bool has_marker) {
  advance_cursor();
  if (has_marker)
    core_.tracker.add_marker(cursor_.get_submission_count(), cursor_.get_op_count(), MarkerKind::counter);
}

/// Whether the current submission, with `remaining_op_count` ops to dispatch, is the stream's only work.
bool Dispatcher::is_only_submission(std::size_t remaining_op_count) const {
  return core_.tracker.is_empty() && remaining_op_count == cursor_.get_remaining_ops().size();
}

bool Dispatcher::prefers_counter(std::uint64_t submission) const {
  return poller_.follows_wait(submission) && !core_.gpu->contention_monitor->is_contended();
}

/// Records an event after the last submission, if its completion would imply that submission's success.
bool Dispatcher::try_record_event() {
  return !has_last_submission_failed_ && !core_.tracker.has_host_finalizers() &&
         core_.events.record_event(*core_.device, *core_.stream, cursor_.get_submission_count(),
                                   core_.completed.get_position());
}

void Dispatcher::insert_end_marker() {
  const std::uint64_t submission = cursor_.get_submission_count();
  const bool is_in_lockstep =
      is_only_submission(0) && std::exchange(last_only_submission_, submission) == submission - 1;
  const MarkerKind kind = select_marker_kind(
      {has_unmarked_work_, core_.is_raw, core_.is_polled, is_in_lockstep && prefers_counter(submission)});
  if (kind == MarkerKind::event && try_record_event()) {
    has_unmarked_work_ = false;
    return core_.tracker.add_marker(submission, cursor_.get_op_count(), kind);
  }
  insert_marker();  // Before the event, so that no consumer completes before this submission does.
  if (core_.events.is_requested(submission)) try_record_event();
}

void Dispatcher::insert_failure_marker() {
  if (has_last_submission_failed_ &&
      core_.tracker.get_marked_op_count() < cursor_.get_op_count_at_submission_end())
    insert_marker();
}

/// Inserts a marker that is not an event, and so is also valid within a submission.
void Dispatcher::insert_marker() {
  const MarkerKind kind =
      select_marker_kind({std::exchange(has_unmarked_work_, false), core_.is_raw, core_.is_polled, true});
  core_.tracker.add_marker(cursor_.get_submission_count(), cursor_.get_op_count(), kind);
  if (kind == MarkerKind::counter) {
    core_.stream->insert_marker();
  } else {
    core_.tracker.retire_markers(true, &releases_);
  }
}

bool Dispatcher::is_earlier_work_complete(DeferredReleases& releases) {
  if (has_unmarked_work_ && core_.stream) insert_marker();
  poller_.poll_completions(0, false, &releases);
  return core_.tracker.is_empty();
}

std::shared_ptr<const hal::Event> Dispatcher::get_event_after(std::uint64_t submission) {
  if (auto event = core_.events.find_event(submission)) return event;
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock || !core_.stream || core_.is_terminated) return nullptr;
  const bool is_directly_after = cursor_.get_submission_count() == submission &&
                                 cursor_.get_op_count() == cursor_.get_op_count_at_submission_end();
  return is_directly_after && try_record_event() ? core_.events.find_event(submission) : nullptr;
}

}  // namespace gantry::detail
