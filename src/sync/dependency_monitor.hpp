#pragma once

#include "sync/dependency_graph.hpp"

#include <set>

namespace gantry::detail {

/// Reports which of the points that a traversal visited have since gained a new input, so that only those are
/// traversed again. It keeps no timeline alive. For one thread at a time.
class DependencyMonitor final : InputListener {
 public:
  /// `on_change` is called on any thread once `has_changes` is true. It must not block or use a timeline.
  explicit DependencyMonitor(std::function<void()> on_change) : on_change_(std::move(on_change)) {}
  DependencyMonitor(const DependencyMonitor&) = delete;
  DependencyMonitor& operator=(const DependencyMonitor&) = delete;
  ~DependencyMonitor();

  /// Call it before reading the inputs of `point`, so that no change is missed.
  void add_point(const Point& point);
  bool has_changes() const { return has_changes_; }
  /// Returns points that together have all inputs that are new since the last call.
  std::vector<Point> take_changed_points();

 private:
  struct Subscription {
    std::weak_ptr<TimelineState> timeline;
    std::set<std::uint64_t> values;
  };

  void on_input_change(const TimelineState& timeline, std::uint64_t max_value) override;

  std::function<void()> on_change_;
  std::map<const TimelineState*, Subscription> subscriptions_;
  std::atomic<bool> has_changes_ = false;
  SpinLock changes_lock_;  ///< Guards `changes_` and writes to `has_changes_`.
  std::set<std::pair<const TimelineState*, std::uint64_t>> changes_;
};

/// Tests repeatedly whether one point is stalled. While it is not, a test traverses only new inputs.
class StallDetector {
 public:
  /// `on_change` is called when `detect_stall` may have a new result; see `DependencyMonitor`.
  StallDetector(Point root, std::function<void()> on_change)
      : root_(std::move(root)), monitor_(std::move(on_change)) {}

  std::optional<Stall> detect_stall();
  bool has_changes() const { return monitor_.has_changes(); }

 private:
  Point root_;
  DependencyMonitor monitor_;
  bool is_fully_monitored_ = false;  ///< False if the latest search from `root_` stopped at a stall.
};

}  // namespace gantry::detail
