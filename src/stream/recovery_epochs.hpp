#pragma once

#include "sync/timeline.hpp"

#include <deque>
#include <optional>

namespace gantry::detail {

/// Gives a stream's failures the lifetime of the futures that can read them.
///
/// An epoch is the submissions from one `recover()` up to the next. The timeline pointer of their futures
/// shares ownership of the epoch, which erases its failures from the timeline when it is destroyed. A point
/// from `TimelineState::at` owns no epoch: it can be awaited, but its outcome may be lost.
class RecoveryEpochs {
 public:
  explicit RecoveryEpochs(const std::shared_ptr<TimelineState>& stream);

  /// The timeline pointer for a new submission's future. These two are for the thread that submits.
  const std::shared_ptr<TimelineState>& get_current() const { return current_pointer_; }
  /// Starts an epoch at the next submission, `first_value`. The caller must keep the result, which is the
  /// previous epoch, until that submission completes.
  [[nodiscard]] std::shared_ptr<const void> begin_epoch(std::uint64_t first_value);

  /// From any thread: the point for the future of submission `value`. If a later recovery has completed, it
  /// may be that recovery's. It takes no lock before the first recovery.
  Point get_point(std::uint64_t value) const;

 private:
  struct Epoch;
  struct Entry {
    std::uint64_t first_value;
    std::weak_ptr<TimelineState> pointer;
  };

  void add_epoch(const std::shared_ptr<TimelineState>& stream, std::uint64_t first_value);

  Epoch* current_ = nullptr;
  std::shared_ptr<TimelineState> current_pointer_;
  std::weak_ptr<TimelineState> first_pointer_;
  std::atomic<bool> has_recovered_ = false;
  mutable SpinLock lock_;
  std::deque<Entry> entries_;  ///< All epochs that may have pending submissions, oldest first.
};

}  // namespace gantry::detail
