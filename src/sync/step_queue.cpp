#include "sync/step_queue.hpp"

#include "base/checks.hpp"

#include <algorithm>
#include <utility>

namespace gantry::detail {

bool StepQueue::push_step(Step& step) {
  {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) return false;
    if (step.result) step.result->step_index = first_index_ + steps_.size();
    steps_.push_back(std::move(step));
    ++ready_count_;
  }
  wakeup_event_->notify();
  return true;
}

void StepQueue::run_oldest_step() {
  std::unique_lock lock(mutex_);
  GANTRY_ASSERT(!steps_.empty());
  const Step step = std::move(steps_.front());
  steps_.pop_front();
  ++first_index_;
  run_step(step, std::move(lock));
}

void StepQueue::run_step(const Step& step, std::unique_lock<std::mutex> lock) {
  if (step.result) step.result->step_index.reset();
  lock.unlock();
  if (!step.body) return;
  --ready_count_;
  step.body();
}

void StepQueue::close() {
  std::vector<std::shared_ptr<HostTimeline>> results;
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    for (const Step& step : steps_) {
      if (step.result) results.push_back(step.result);
    }
  }
  for (const auto& result : results) result->fail(make_closed_failure());
}

RequiredSteps::RequiredSteps(StepQueue& queue, const Point& awaited)
    : queue_(queue), awaited_(awaited), monitor_([&queue] { queue.wakeup_event_->notify(); }) {}

void RequiredSteps::add_dependencies(const Point& root) {
  visit_dependencies(root, [this](const Point& point) {
    monitor_.add_point(point);
    const auto* result = dynamic_cast<const HostTimeline*>(point.timeline.get());
    if (result == nullptr || result->get_executor().get() != &queue_.executor_) return;
    const std::scoped_lock lock(queue_.mutex_);
    if (result->step_index) {
      ready_indices_.insert(*result->step_index);
    } else {
      unready_results_.insert(point.timeline);
    }
  });
}

bool RequiredSteps::run_next_step() {
  if (queue_.ready_count_ == 0) return false;
  if (!next_index_) {
    std::unique_lock lock(queue_.mutex_);
    next_index_ = queue_.first_index_ + queue_.steps_.size();
    lock.unlock();
    add_dependencies(awaited_);
  }
  for (const Point& point : monitor_.take_changed_points()) add_dependencies(point);

  std::unique_lock lock(queue_.mutex_);
  const std::uint64_t first_index = queue_.first_index_;
  std::uint64_t index = std::max(*next_index_, first_index);
  for (; index - first_index < queue_.steps_.size(); ++index) {
    if (unready_results_.erase(queue_.steps_[index - first_index].result) > 0) ready_indices_.insert(index);
  }
  next_index_ = index;
  if (ready_indices_.empty()) return false;

  // A nested wait may have run it already, and then its entry is empty.
  index = ready_indices_.extract(ready_indices_.begin()).value();
  if (index >= first_index)
    queue_.run_step(std::exchange(queue_.steps_[index - first_index], {}), std::move(lock));
  return true;
}

}  // namespace gantry::detail
