#include "stream/failed_wait.hpp"

#include <algorithm>

namespace gantry::detail {

bool FailedWait::should_skip() {
  const std::optional<Stall> stall = detector_.detect_stall();
  if (!stall) return false;
  // Another failed stream on the path removes the stall by skipping its own wait. If this stream is on the
  // path too, they form a cycle, and each would leave that to the other.
  const auto is_own = [this](const Stall::Edge& edge) { return edge.point.timeline.get() == &stream_; };
  const auto is_skipped = [](const Stall::Edge& edge) { return edge.reason.is_skipped_on_stall; };
  return std::ranges::any_of(stall->path, is_own) || std::ranges::none_of(stall->path, is_skipped);
}

void FailedWait::set_waiter(std::shared_ptr<TimelineState> timeline, TimelineState::WaiterId waiter_id) {
  if (waiter_timeline_) waiter_timeline_->remove_waiter(waiter_id_);
  waiter_timeline_ = std::move(timeline);
  waiter_id_ = waiter_id;
}

}  // namespace gantry::detail
