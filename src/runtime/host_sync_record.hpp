#pragma once

#include "runtime/executor.hpp"

namespace gantry::detail {

/// Reports a host synchronization to the layers when a handler or a step runs. It does not keep the timeline
/// alive, since destroying a timeline must fail its waiters.
class HostSyncRecord {
 public:
  explicit HostSyncRecord(const Point& point) : value_(point.value) {
    if (get_observer(point) == nullptr) return;
    observer_ = get_executor(point)->observer;
    timeline_ = point.timeline;
    metadata_ = point.timeline->metadata;
  }

  /// Whether there is an observer to notify, and the point is reached.
  bool is_reportable() const {
    const auto timeline = timeline_.lock();
    return observer_ && (!timeline || timeline->is_reached(value_));
  }

  void report() const {
    if (!observer_) return;
    Point point{timeline_.lock(), value_};
    if (!point.timeline) {  // The observer needs only its metadata.
      point.timeline = std::make_shared<TimelineState>(nullptr, "");
      point.timeline->metadata = metadata_;
    }
    observer_->on_host_sync(point);
  }

 private:
  std::shared_ptr<Observer> observer_;
  std::weak_ptr<TimelineState> timeline_;
  std::shared_ptr<void> metadata_;
  std::uint64_t value_;
};

}  // namespace gantry::detail
