#pragma once

#include <gantry/settings.hpp>

#include <chrono>

namespace gantry::detail {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
constexpr Instant no_deadline = Instant::max();

/// The current time plus `timeout`. It saturates at `never`, and a negative `timeout` counts as 0.
Instant get_deadline_after(Clock::duration timeout);

/// How a device's threads, and the threads that wait for it, spin and sleep.
struct WaitPolicy {
  Completion mode = Completion::sleep;
  bool cpus_oversubscribed = false;  ///< If true, a spinning thread must yield.

  /// One iteration of a spin loop.
  void spin() const;
};

/// Decides when a polling thread spins and how long it sleeps. It spins through short waits, and only briefly
/// once recent waits were long.
class Backoff {
 public:
  /// `typical_wait` is the duration of recent waits.
  explicit Backoff(WaitPolicy wait_policy, Clock::duration typical_wait = {}, Instant now = Clock::now())
      : wait_policy_(wait_policy), typical_wait_(typical_wait), start_time_(now) {}

  /// Records the duration of the current wait, and begins a new wait at `now`.
  void restart(Instant now);
  /// `is_awaited` means that work is in flight. Without it even `Completion::spin` stops spinning, so that an
  /// idle thread uses no CPU.
  bool should_spin(Instant now, bool is_awaited = true) const;
  Clock::duration get_sleep_duration(Instant now) const;
  Clock::duration get_typical_wait() const { return typical_wait_; }

 private:
  WaitPolicy wait_policy_;
  Clock::duration typical_wait_;
  Instant start_time_;
};

}  // namespace gantry::detail
