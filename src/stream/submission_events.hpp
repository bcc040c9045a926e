#pragma once

#include "hal/hal.hpp"
#include "sync/spin_lock.hpp"

#include <deque>
#include <mutex>
#include <set>

namespace gantry::detail {

/// The CUDA events after a stream's submissions. Other streams of the GPU wait for them without the host, and
/// the host queries them for completion. An event is recorded directly after its submission or not at all,
/// since a later one would wait for later work. `lock_` guards both containers, and is not held during a
/// driver call.
class SubmissionEvents {
 public:
  /// Requests an event after a submission that may not be dispatched yet.
  void request_event(std::uint64_t submission);
  /// Whether one is requested after `submission` or an earlier one.
  bool is_requested(std::uint64_t submission) const {
    return first_request_.load(std::memory_order_relaxed) <= submission;
  }

  /// For the dispatcher: removes the requests up to `submission`.
  void remove_requests(std::uint64_t submission);
  /// For the dispatcher, directly after `submission`. It may reuse the events up to `completed_submission`.
  /// False if the driver returns an error.
  bool record_event(hal::Device& device, hal::Stream& stream, std::uint64_t submission,
                    std::uint64_t completed_submission);
  /// Null if there is none. It is not recorded again while the result is held.
  std::shared_ptr<const hal::Event> find_event(std::uint64_t submission) {
    return find_last_entry(submission, submission).event;
  }

  /// Queries the driver for the latest submission, from `first_submission` on, whose event is complete. 0 if
  /// none is.
  std::uint64_t query_last_completed(std::uint64_t first_submission);

  void clear();

 private:
  struct Entry {
    std::uint64_t submission = 0;
    std::shared_ptr<hal::Event> event;
  };

  /// The last entry with a submission in [low, high], or an empty one.
  Entry find_last_entry(std::uint64_t low, std::uint64_t high);

  std::atomic<std::uint64_t> first_request_ = UINT64_MAX;
  SpinLock lock_;
  std::set<std::uint64_t> requests_;
  std::deque<Entry> entries_;
};

}  // namespace gantry::detail
