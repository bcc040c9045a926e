#include "stream/completion_poller.hpp"

namespace gantry::detail {

bool CompletionPoller::poll_completions(std::uint64_t awaited, bool is_blocking, DeferredReleases* releases) {
  CompletionTracker& tracker = core_.tracker;
  const bool has_retired = tracker.retire_markers(is_blocking, releases);
  const std::uint64_t oldest = tracker.get_submission_to_query();
  if (oldest == 0 || (has_retired && !is_blocking)) return has_retired;
  if (awaited != 0 && (core_.completed.is_reached(awaited) || !core_.dispatched->is_reached(awaited)))
    return has_retired;

  std::unique_lock lock(query_lock_, std::try_to_lock);
  if (!is_blocking && (!lock || Clock::now() < next_query_)) return false;
  if (!lock) lock.lock();  // After a fault, only a query that is in progress can still report a completion.
  const std::uint64_t completed = core_.events.query_last_completed(oldest);
  if (completed != 0) tracker.confirm_event(completed);
  const bool is_loaded = core_.get_pending_op_count() > tuning.poll.loaded_stream_op_count;
  next_query_ =
      Clock::now() + (is_loaded ? tuning.poll.loaded_event_query_interval : tuning.poll.event_query_interval);
  lock.unlock();
  if (completed == 0) return has_retired;
  tracker.retire_markers(true, releases);
  return true;
}

bool CompletionPoller::is_idle_within(Clock::duration duration, DeferredReleases& releases) {
  const auto is_estimate_within = [&] {
    return op_duration_.get_estimate() * core_.tracker.get_unretired_op_count() <= duration;
  };
  return is_estimate_within() || (poll_completions(0, true, &releases) && is_estimate_within());
}

bool CompletionPoller::poll_on_schedule(Instant now) {
  CompletionTracker& tracker = core_.tracker;
  if (!core_.is_polled) return tracker.retire_markers(true);
  if (now < next_periodic_poll_) {
    if (core_.needs_timestamps) return poll_completions(0);
    return core_.completed.is_awaited() ? poll_completions(core_.completed.get_first_awaited())
                                        : tracker.retire_markers(false);
  }

  next_periodic_poll_ = now + tuning.poll.periodic_poll_interval;
  const bool has_retired = poll_completions(0);
  op_duration_.add_sample(now, tracker.get_retired_op_count(), !tracker.is_empty());
  return has_retired;
}

// After a fault the counter stops without an error, so query the driver whenever no marker retires for a
// while.
void CompletionPoller::check_health(Instant now) {
  if (core_.is_polled) {
    const std::uint64_t marker_count = core_.tracker.get_retired_marker_count();
    const bool is_unchanged = std::exchange(checked_marker_count_, marker_count) == marker_count;
    if (is_unchanged && now < next_health_check_) return;
    next_health_check_ = now + tuning.poll.health_check_interval;
    if (!is_unchanged) return;
  }
  try {
    core_.tracker.check_health();
  } catch (const Error& error) {
    core_.gpu->device_loss->fail(make_loss_failure(error));
  }
}

}  // namespace gantry::detail
