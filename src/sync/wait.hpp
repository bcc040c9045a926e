#pragma once

#include "sync/timeline.hpp"

namespace gantry::detail {

class StepQueue;

/// Blocks until `point` is reached, or returns false at `deadline`. The calling thread dispatches and polls
/// the work itself, which saves a handoff to another thread. In a forked child it throws instead of blocking.
bool wait_until(const Point& point, Instant deadline = no_deadline);

/// Like `wait_until`, but returns false once `point` has been stalled continuously for `timeout`.
bool wait_unless_stalled(const Point& point, Clock::duration timeout);

/// Makes blocking waits on the calling thread run the steps of `queue` that they depend on. Null disables
/// that.
void set_thread_step_queue(StepQueue* queue);

}  // namespace gantry::detail
