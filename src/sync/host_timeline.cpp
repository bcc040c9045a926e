#include "sync/host_timeline.hpp"

#include <algorithm>
#include <format>

namespace gantry::detail {

void HostTimeline::add_dependency(std::uint64_t value, const Point& source) {
  std::unique_lock lock(mutex_);
  if (!is_application_signaled_) return inputs_.push_back({source.timeline, source.value});
  while (!signals_.empty() && is_reached(signals_.begin()->first)) signals_.erase(signals_.begin());
  signals_.emplace(value, Source{source.timeline, source.value});
  lock.unlock();
  notify_input_change(value);
}

void HostTimeline::signal_after(std::uint64_t value, const Point& source) {
  add_dependency(value, source);
  source.timeline->add_waiter(
      source.value, [self = shared_from_this(), value](const FailurePtr& failure, Completions& completions) {
        if (!failure) {
          self->advance(value, completions);
        } else if (!self->is_reached(value)) {
          self->fail(failure, completions);
        }
      });
}

FailurePtr HostTimeline::run_task(const std::function<void()>& task) {
  FailurePtr failure;
  task_thread_ = std::this_thread::get_id();
  try {
    task();
  } catch (...) {
    failure = get_current_failure();
  }
  task_thread_ = std::thread::id{};
  return failure;
}

WaitReason HostTimeline::get_wait_reason(std::uint64_t value, std::size_t& cursor) const {
  if (task_thread_ == std::this_thread::get_id()) return {.is_stalled = true};
  const std::scoped_lock lock(mutex_);
  if (!is_application_signaled_) {
    while (cursor < inputs_.size()) {
      if (Point input = inputs_[cursor++].get_point(); input.timeline) return {std::move(input)};
    }
    return {};
  }
  if (cursor++ > 0) return {};
  const auto signal = signals_.lower_bound(value);
  if (signal == signals_.end()) return {.is_stalled = !is_reached(value)};
  return {.input = signal->second.get_point(), .signals_higher_value = signal->first != value};
}

std::string HostTimeline::describe_wait(std::uint64_t value, const WaitReason& reason) const {
  if (!is_application_signaled_)
    return reason.is_stalled ? name() + ", which is the waiting thread's own task" : name();
  return std::format("{} at {}{}", name(), value,
                     reason.is_stalled ? ", which nothing submitted will signal" : "");
}

void HostTimeline::set_stall_hint(const Point& input) {
  const std::scoped_lock lock(mutex_);
  stall_hint_ = {input.timeline, input.value};
}

Point HostTimeline::get_stall_hint() const {
  const std::scoped_lock lock(mutex_);
  return stall_hint_.get_point();
}

Point join_points(std::span<const Point> points) {
  const auto has_timeline = [](const Point& point) { return point.timeline != nullptr; };
  if (std::ranges::none_of(points, has_timeline)) return {};
  const auto first_with_executor = std::ranges::find_if(
      points, [&](const Point& point) { return has_timeline(point) && point.timeline->get_executor(); });

  struct JoinState {
    std::shared_ptr<HostTimeline> result;
    std::vector<FailurePtr> failures;
    std::atomic<std::size_t> pending_count;

    void count_down(Completions& completions) {
      if (--pending_count > 0) return;
      const auto first_failure =
          std::ranges::find_if(failures, [](const FailurePtr& failure) { return failure != nullptr; });
      result->complete(first_failure == failures.end() ? nullptr : *first_failure, completions);
    }
  };
  const auto join_state = std::make_shared<JoinState>();
  join_state->result = std::make_shared<HostTimeline>(
      first_with_executor != points.end() ? first_with_executor->timeline->get_executor() : nullptr,
      "when_all");
  join_state->failures.resize(points.size());
  join_state->pending_count = 1;  // For this call, until all waiters are added.
  for (std::size_t index = 0; index < points.size(); ++index) {
    const Point& point = points[index];
    if (is_reached(point)) {
      join_state->failures[index] = get_failure(point);
      continue;
    }
    ++join_state->pending_count;
    join_state->result->add_dependency(1, point);
    point.timeline->add_waiter(point.value,
                               [join_state, index](const FailurePtr& failure, Completions& completions) {
                                 join_state->failures[index] = failure;
                                 join_state->count_down(completions);
                               });
  }
  Completions completions;
  join_state->count_down(completions);
  return {join_state->result, 1};
}

}  // namespace gantry::detail
