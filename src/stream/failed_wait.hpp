#pragma once

#include "sync/dependency_monitor.hpp"

namespace gantry::detail {

/// A wait of a submission that has already failed. It keeps its order, since work after a recovery may rely
/// on that, unless its input stalls: the application may never give the missing signal now.
class FailedWait {
 public:
  /// `on_change` is called when `should_skip` may have a new result; see `DependencyMonitor`.
  FailedWait(const TimelineState& stream, const Point& input, std::function<void()> on_change)
      : stream_(stream), detector_(input, std::move(on_change)) {}
  ~FailedWait() { set_waiter({}, {}); }

  bool should_skip();
  bool has_changes() const { return detector_.has_changes(); }
  /// Takes ownership of the waiter that resumes the stream, and removes the previous one.
  void set_waiter(std::shared_ptr<TimelineState> timeline, TimelineState::WaiterId waiter_id);

 private:
  const TimelineState& stream_;
  StallDetector detector_;
  std::shared_ptr<TimelineState> waiter_timeline_;
  TimelineState::WaiterId waiter_id_;
};

}  // namespace gantry::detail
