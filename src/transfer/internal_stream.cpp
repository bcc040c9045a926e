#include "transfer/internal_stream.hpp"

#include "base/checks.hpp"
#include "sync/tuning.hpp"

#include <algorithm>

namespace gantry::detail {

InternalStream::InternalStream(hal::Device& device, WaitPolicy wait_policy)
    : wait_policy_(wait_policy),
      is_polled_(!device.get_properties().is_host_backed),
      stream_(device.create_stream(Priority::normal,
                                   [wakeup_event = wakeup_event_] { wakeup_event->notify(); })) {}

std::uint64_t InternalStream::insert_marker() {
  if (!has_ops_after_marker_) return marker_count_;
  stream_->insert_marker();
  has_ops_after_marker_ = false;
  return ++marker_count_;
}

bool InternalStream::wait_for_marker(std::uint64_t marker, Instant deadline) {
  GANTRY_ASSERT(marker <= marker_count_);
  const Backoff backoff(wait_policy_);
  Instant next_health_check = Clock::now() + tuning.transfer.health_check_interval;
  while (wakeup_event_->reset(), stream_->get_completed_count() < marker) {
    const Instant now = Clock::now();
    if (!is_polled_ || now >= std::min(next_health_check, deadline)) {
      stream_->check_health();
      next_health_check = now + tuning.transfer.health_check_interval;
    }
    if (now >= deadline) return false;
    if (backoff.should_spin(now)) {
      wait_policy_.spin();
    } else {
      wakeup_event_->wait_until(is_polled_ ? std::min(deadline, now + backoff.get_sleep_duration(now))
                                           : deadline);
    }
  }
  return true;
}

}  // namespace gantry::detail
