#pragma once

#include "command/op.hpp"

#include <deque>

namespace gantry::detail {

/// The ops that a stream has accepted and the dispatcher has not yet taken. Submitters push, one at a time.
/// `lock_` guards `ops_` and `checkpoints_`; any thread may read the counts.
class alignas(64) SubmissionQueue {
 public:
  /// Moves `ops` in as the next submission, and leaves it empty.
  void push(Ops& ops);
  /// Swaps all queued ops into the empty `ops`, unless there are more than `max_op_count`.
  bool try_take_ops(Ops& ops, std::size_t max_op_count = SIZE_MAX);

  std::uint64_t get_submission_count() const { return submission_count_; }
  std::uint64_t get_op_count() const { return op_count_; }
  /// The latest submission with a callable, or 0.
  std::uint64_t get_last_callable_submission() const {
    return last_callable_submission_.load(std::memory_order_relaxed);
  }
  /// A submission after whose completion the stream is at most half full.
  std::uint64_t get_low_watermark();

 private:
  struct Checkpoint {
    std::uint64_t op_count;
    std::uint64_t submission;
  };

  SpinLock lock_;
  Ops ops_;
  std::deque<Checkpoint> checkpoints_;
  std::atomic<std::uint64_t> submission_count_ = 0;
  std::atomic<std::uint64_t> op_count_ = 0;
  std::atomic<std::uint64_t> last_callable_submission_ = 0;
};

}  // namespace gantry::detail
