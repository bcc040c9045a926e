// Futures and timelines, apart from their asynchronous waits.
#include "base/checks.hpp"
#include "runtime/executor.hpp"
#include "sync/dependency_graph.hpp"
#include "sync/host_timeline.hpp"
#include "sync/wait.hpp"

#include <gantry/timeline.hpp>

#include <format>

namespace gantry {
namespace {

using detail::FailurePtr;
using detail::Point;

/// Notifies the layers that the host has observed `point`, which is reached, and returns its failure.
FailurePtr observe_result(const Point& point) {
  if (detail::Observer* observer = detail::get_observer(point)) observer->on_host_sync(point);
  return detail::get_failure(point);
}

/// Empty if `deadline` expires.
std::optional<FailurePtr> try_wait_until(const Point& point, detail::Instant deadline) {
  if (detail::is_inherited(point)) return detail::ForkGuard::make_fork_failure();
  if (!detail::wait_until(point, deadline)) return std::nullopt;
  return observe_result(point);
}

FailurePtr wait_or_time_out(const Point& point, detail::Instant deadline) {
  if (auto result = try_wait_until(point, deadline)) return *std::move(result);
  return detail::make_failure(errc::timed_out,
                              "timed out waiting for " + detail::describe_dependencies(point));
}

error_code get_error_code(const FailurePtr& result) { return result ? result->code : error_code{}; }

void throw_if_failed(const FailurePtr& result) {
  if (result) result->raise();
}

}  // namespace

bool Future::ready() const {
  if (detail::is_inherited(point_)) return true;
  if (!detail::is_reached(point_)) point_.timeline->refresh();
  if (!detail::is_reached(point_)) return false;
  observe_result(point_);
  return true;
}

void Future::wait() const { throw_if_failed(wait_or_time_out(point_, detail::no_deadline)); }
void Future::wait(error_code& error) const {
  error = get_error_code(wait_or_time_out(point_, detail::no_deadline));
}
void Future::wait_for(Duration timeout) const {
  throw_if_failed(wait_or_time_out(point_, detail::get_deadline_after(timeout)));
}
void Future::wait_for(Duration timeout, error_code& error) const {
  // Not `wait_or_time_out`, whose timeout message needs a traversal of all dependencies.
  const auto result = try_wait_until(point_, detail::get_deadline_after(timeout));
  error = result ? get_error_code(*result) : errc::timed_out;
}

std::string Future::describe() const {
  if (detail::is_inherited(point_)) return "failed: " + detail::ForkGuard::make_fork_failure()->message;
  if (const std::string path = detail::describe_dependencies(point_); !path.empty())
    return "waiting for " + path;
  const FailurePtr result = detail::get_failure(point_);
  return result ? "failed: " + result->message : "succeeded";
}

Future Future::schedule_continuation(std::function<void()> step) const {
  const auto executor =
      point_.timeline ? std::static_pointer_cast<detail::Executor>(point_.timeline->get_executor()) : nullptr;
  return Future(detail::schedule_step(executor, point_, std::move(step)));
}

Future when_all(std::span<const Future> futures) {
  if (futures.size() == 1) return futures[0];
  std::vector<Point> points;
  points.reserve(futures.size());
  for (const Future& future : futures) {
    detail::require_same_process(future.point());
    points.push_back(future.point());
  }
  Point joined = detail::join_points(points);
  detail::Observer* observer = detail::get_observer(joined);
  if (observer != nullptr) observer->on_join(joined, points);
  for (const Point& point : points) {
    if (detail::Observer* other = detail::get_observer(point); other != nullptr && other != observer)
      other->on_external_join(point);
  }
  return Future(std::move(joined));
}

std::uint64_t Timeline::value() const {
  state_->fork_guard.require_same_process();
  const Point point = state_->at(state_->get_position());
  observe_result(point);
  return point.value;
}

void Timeline::signal(std::uint64_t value) const {
  state_->fork_guard.require_same_process();
  const Point point = state_->at(value);
  if (value < UINT64_MAX && !state_->is_reached(value)) {
    if (detail::Observer* observer = detail::get_observer(point)) observer->on_host_signal(point);
    if (state_->advance(value)) return;
  }
  if (state_->is_reached(UINT64_MAX)) throw_if_failed(state_->get_failure(UINT64_MAX));
  detail::throw_invalid_argument(
      "Timeline::signal: value {}, must be above the current value {} of {} and below 2^64 - 1", value,
      state_->get_position(), state_->name());
}

void Timeline::fail(error_code cause) const {
  state_->fork_guard.require_same_process();
  if (!cause) detail::throw_invalid_argument("Timeline::fail: cause is success, must be an error");
  state_->fail(detail::make_failure(cause, std::format("{} failed: {}", state_->name(), cause.message())));
}

}  // namespace gantry
