#pragma once

#include "command/op.hpp"

namespace gantry::detail {

/// What a stream's dispatch waits for. The dispatcher writes it under `lock_`, and so may read it without.
/// Other threads read it under `lock_`, or clear `is_blocked`.
class BlockingDependency {
 public:
  /// From when the dispatcher adds a waiter for the point until that waiter runs.
  std::atomic<bool> is_blocked = false;

  /// `submission` is the first that waits for `point`. Returns whether the point changed.
  bool set_point(Point point, std::uint64_t submission, bool is_skipped_on_stall) {
    const std::scoped_lock lock(lock_);  // The previous point is destroyed after it is released.
    if (point.timeline == point_.timeline && point.value == point_.value) return false;
    std::swap(point_, point);
    first_submission_ = submission;
    is_skipped_on_stall_ = is_skipped_on_stall;
    return true;
  }
  /// `step` runs on the host until `end`.
  void begin_step(StepOp step, Point end, std::uint64_t submission) {
    const std::scoped_lock lock(lock_);
    point_ = std::move(end);
    first_submission_ = submission;
    running_step_ = std::move(step);
  }
  void end_step() {
    const std::scoped_lock lock(lock_);
    running_step_.reset();
  }
  void clear() {
    const std::scoped_lock lock(lock_);
    point_ = {};
    running_step_.reset();
  }
  /// These two are for the dispatcher.
  const Point& get_point() const { return point_; }
  bool has_running_step() const { return running_step_ != nullptr; }

  void cancel_running_step() const {
    std::unique_lock lock(lock_);
    const StepOp step = running_step_;
    lock.unlock();
    if (step) step->cancel();
  }
  WaitReason get_wait_reason(std::uint64_t submission) const {
    const std::scoped_lock lock(lock_);
    if (submission < first_submission_) return {};  // It is dispatched, but not yet published as such.
    return {.input = point_, .is_skipped_on_stall = is_skipped_on_stall_};
  }

 private:
  mutable SpinLock lock_;
  Point point_;
  std::uint64_t first_submission_ = 0;
  bool is_skipped_on_stall_ = false;
  StepOp running_step_;  ///< If set, `point_` is its end.
};

}  // namespace gantry::detail
