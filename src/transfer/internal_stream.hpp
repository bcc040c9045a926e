#pragma once

#include "hal/hal.hpp"
#include "sync/wakeup_event.hpp"

namespace gantry::detail {

/// A stream for Gantry's own work. One thread dispatches to it and waits for it.
class InternalStream {
 public:
  InternalStream(hal::Device& device, WaitPolicy wait_policy);

  /// For dispatching ops.
  hal::Stream& get_stream() {
    has_ops_after_marker_ = true;
    return *stream_;
  }
  /// Returns the completion marker that follows all ops so far.
  std::uint64_t insert_marker();
  /// Returns false at `deadline`. Throws if the device is lost.
  bool wait_for_marker(std::uint64_t marker, Instant deadline = no_deadline);
  bool synchronize(Instant deadline = no_deadline) { return wait_for_marker(insert_marker(), deadline); }

 private:
  WaitPolicy wait_policy_;
  bool is_polled_;
  std::shared_ptr<WakeupEvent> wakeup_event_ = std::make_shared<WakeupEvent>();
  std::unique_ptr<hal::Stream> stream_;
  std::uint64_t marker_count_ = 0;
  bool has_ops_after_marker_ = false;
};

}  // namespace gantry::detail
