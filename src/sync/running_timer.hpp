#pragma once

#include "sync/backoff.hpp"
#include "sync/tuning.hpp"

#include <algorithm>

namespace gantry::detail {

/// Measures the time in which the calling thread is able to run, for timeouts that count as hardware faults.
/// Time in which the process is suspended or starved does not count. One thread uses it.
class RunningTimer {
 public:
  /// The running time from construction to this call.
  Clock::duration update() {
    const Instant now = Clock::now();
    elapsed_ += std::min<Clock::duration>(now - last_update_, tuning.wait.max_running_timer_interval);
    last_update_ = now;
    return elapsed_;
  }

  /// Calls `wait(deadline)` with short deadlines until it returns true. Returns false once the running time
  /// reaches `limit`.
  bool wait_until(Clock::duration limit, const auto& wait) {
    for (;;) {
      const bool is_expired = update() >= limit;
      if (wait(last_update_ + (is_expired ? Clock::duration{} : tuning.wait.running_timer_interval)))
        return true;
      if (is_expired) return false;
    }
  }

 private:
  Instant last_update_ = Clock::now();
  Clock::duration elapsed_{};
};

}  // namespace gantry::detail
