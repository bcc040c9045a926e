#include "sync/backoff.hpp"

#include "sync/spin_lock.hpp"
#include "sync/tuning.hpp"

#include <algorithm>

namespace gantry::detail {

Instant get_deadline_after(Clock::duration timeout) {
  const Instant now = Clock::now();
  return timeout >= no_deadline - now ? no_deadline : now + std::max(timeout, Clock::duration::zero());
}

void WaitPolicy::spin() const {
  if (cpus_oversubscribed || mode == Completion::sleep) {
    std::this_thread::yield();
  } else {
    cpu_relax();
  }
}

void Backoff::restart(Instant now) {
  typical_wait_ = std::max(std::min<Clock::duration>(now - start_time_, tuning.wait.max_wait_sample),
                           typical_wait_ * tuning.wait.typical_wait_decay_percent / 100);
  start_time_ = now;
}

bool Backoff::should_spin(Instant now, bool is_awaited) const {
  if (wait_policy_.mode == Completion::sleep) return false;
  if (wait_policy_.mode == Completion::spin && is_awaited) return true;
  if (typical_wait_ >= tuning.wait.max_spin_time)
    return now - start_time_ < tuning.wait.max_spin_time_after_long_waits;
  return now - start_time_ < (is_awaited ? tuning.wait.max_spin_time : tuning.wait.max_idle_spin_time);
}

Clock::duration Backoff::get_sleep_duration(Instant now) const {
  return std::clamp<Clock::duration>((now - start_time_) / tuning.wait.sleep_duration_divisor,
                                     tuning.wait.min_sleep_duration, tuning.wait.max_sleep_duration);
}

}  // namespace gantry::detail
