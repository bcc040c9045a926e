#include "sync/wakeup_event.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace gantry::detail {

// std::atomic::wait has no timeout, and spins first.
void WakeupEvent::wait_until(Instant deadline) {
  State expected = unsignaled;
  if (!state_.compare_exchange_strong(expected, sleeping)) return;
  const auto nanoseconds = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
  const timespec timeout{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
  syscall(SYS_futex, &state_, FUTEX_WAIT_BITSET_PRIVATE, sleeping,
          deadline == no_deadline ? nullptr : &timeout, nullptr, FUTEX_BITSET_MATCH_ANY);
  expected = sleeping;
  state_.compare_exchange_strong(expected, unsignaled);
}

void WakeupEvent::wake_waiter() { syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace gantry::detail
