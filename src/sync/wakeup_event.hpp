#pragma once

#include "sync/backoff.hpp"

#include <atomic>

namespace gantry::detail {

/// Futex-based event for one waiting thread. It stays signaled until `reset`. `notify` makes a system call
/// only if that thread is blocked in `wait_until`.
class WakeupEvent {
 public:
  void notify() {
    if (state_.exchange(signaled) == sleeping) wake_waiter();
  }
  /// Returns whether it was signaled. Call it before checking for work.
  bool reset() {
    return state_.load(std::memory_order_relaxed) == signaled && state_.exchange(unsignaled) == signaled;
  }
  /// Returns once signaled, at `deadline`, or spuriously.
  void wait_until(Instant deadline);

 private:
  enum State : std::uint32_t { unsignaled, signaled, sleeping };
  void wake_waiter();

  std::atomic<State> state_ = unsignaled;
};

}  // namespace gantry::detail
