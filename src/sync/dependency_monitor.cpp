#include "sync/dependency_monitor.hpp"

#include <algorithm>
#include <utility>

namespace gantry::detail {

DependencyMonitor::~DependencyMonitor() {
  for (const auto& [address, subscription] : subscriptions_) {
    if (const auto timeline = subscription.timeline.lock()) timeline->remove_input_listener(*this);
  }
}

void DependencyMonitor::add_point(const Point& point) {
  if (point.timeline->has_fixed_inputs()) return;
  Subscription& subscription = subscriptions_[point.timeline.get()];
  if (subscription.timeline.expired()) {
    subscription = {point.timeline->weak_from_this()};
    point.timeline->add_input_listener(*this);
  }
  subscription.values.insert(point.value);
}

void DependencyMonitor::on_input_change(const TimelineState& timeline, std::uint64_t max_value) {
  {
    const std::scoped_lock lock(changes_lock_);
    changes_.emplace(&timeline, max_value);
    has_changes_ = true;
  }
  on_change_();
}

std::vector<Point> DependencyMonitor::take_changed_points() {
  if (!has_changes_) return {};
  std::unique_lock lock(changes_lock_);
  const auto changes = std::exchange(changes_, {});
  has_changes_ = false;
  lock.unlock();

  std::vector<Point> points;
  for (const auto& [address, max_value] : changes) {
    const auto& [timeline, values] = subscriptions_.at(address);
    // The highest value has the new input if any lower value has.
    if (const auto end = values.upper_bound(max_value); end != values.begin())
      points.push_back({timeline.lock(), *std::prev(end)});
  }
  return points;
}

std::optional<Stall> StallDetector::detect_stall() {
  const PointVisitor add_point = [this](const Point& point) { monitor_.add_point(point); };
  const auto is_stalled = [&](const Point& point) { return find_stall(point, add_point).has_value(); };
  const std::vector<Point> changed_points = monitor_.take_changed_points();
  if (is_fully_monitored_ && std::ranges::none_of(changed_points, is_stalled)) return std::nullopt;

  // `root_` may no longer depend on the changed point that is stalled.
  std::optional<Stall> stall = find_stall(root_, add_point);
  is_fully_monitored_ = !stall;
  return stall;
}

}  // namespace gantry::detail
