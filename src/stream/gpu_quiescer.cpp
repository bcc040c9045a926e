#include "stream/gpu_quiescer.hpp"

#include "base/checks.hpp"
#include "stream/stream_queue.hpp"

#include <algorithm>

namespace gantry::detail {

void GpuQuiescer::try_run_while_idle(Dispatcher& caller, Clock::duration max_wait,
                                     const std::function<bool()>& work) {
  GANTRY_ASSERT(caller.is_locked());
  const Tuning::Graph& limits = tuning.graph;
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock || Clock::now() < next_attempt_) return;

  std::vector<std::shared_ptr<StreamQueue>> queues;
  for (const std::weak_ptr<StreamQueue>& weak_queue : queues_) {
    if (auto queue = weak_queue.lock()) queues.push_back(std::move(queue));
  }
  const auto is_idle_soon = [&](const std::shared_ptr<StreamQueue>& queue) {
    return queue->get_poller().is_idle_within(std::min<Clock::duration>(max_wait, limits.quiesce_timeout),
                                              caller.releases_);
  };
  if (!std::ranges::all_of(queues, is_idle_soon)) {
    next_attempt_ = Clock::now() + limits.quiesce_estimate_interval;
    return;
  }

  const WaitPolicy wait_policy = caller.core_.completed.get_wait_policy();
  const Instant deadline =
      Clock::now() +
      (wait_policy.cpus_oversubscribed ? limits.oversubscribed_quiesce_timeout : limits.quiesce_timeout);
  const auto spin_until = [&](const auto& condition) {
    while (!condition()) {
      if (Clock::now() >= deadline) return false;
      wait_policy.spin();
    }
    return true;
  };
  std::vector<std::unique_lock<SpinLock>> dispatch_locks;
  const auto pause_dispatch = [&](const std::shared_ptr<StreamQueue>& queue) {
    if (&queue->get_dispatcher() == &caller) return true;
    std::unique_lock<SpinLock>& dispatch_lock =
        dispatch_locks.emplace_back(queue->get_dispatcher().lock_, std::defer_lock);
    return spin_until([&dispatch_lock] { return dispatch_lock.try_lock(); });
  };
  const auto is_busy = [&](const auto& queue) {
    return !queue->get_dispatcher().is_earlier_work_complete(caller.releases_);
  };
  // It polls every stream each time, so that no stream's completions wait for another's.
  const auto are_all_idle = [&] { return std::ranges::count_if(queues, is_busy) == 0; };

  retry_delay_ = std::clamp<Clock::duration>(2 * retry_delay_, limits.min_quiesce_retry_delay,
                                             limits.max_quiesce_retry_delay);
  next_attempt_ = Clock::now() + retry_delay_;
  if (!std::ranges::all_of(queues, pause_dispatch) || !spin_until(are_all_idle) || !work()) return;
  retry_delay_ = {};
  next_attempt_ = {};
}

}  // namespace gantry::detail
