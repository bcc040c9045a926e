// A pool's background task: it serves queued requests, and frees surplus blocks to the driver.
#include "memory/pool.hpp"
#include "sync/tuning.hpp"

#include <algorithm>

namespace gantry::detail {

void PoolState::enqueue(const std::shared_ptr<AllocationRequest>& request) {
  if (request->bytes > spec_.limit)
    return request->completion->fail(make_out_of_memory_failure(request->bytes));
  {
    const std::scoped_lock lock(mutex_);
    if (rejection_cause_) return request->completion->fail(rejection_cause_);
    if (requests_.size() >= prune_threshold_) {
      std::erase_if(requests_, [](const auto& each) { return each.expired(); });
      prune_threshold_ = 2 * requests_.size();
    }
    requests_.push_back(request);
    has_requests_ = true;
  }
  schedule_maintenance();
}

void PoolState::reject_requests(const FailurePtr& cause) {
  std::unique_lock lock(mutex_);
  rejection_cause_ = cause;
  lock.unlock();
  fail_requests(cause);
}

void PoolState::fail_requests(const FailurePtr& cause) {
  std::unique_lock lock(mutex_);
  const auto requests = std::exchange(requests_, {});
  has_requests_ = false;
  lock.unlock();
  for (const auto& weak : requests) {
    if (const auto request = weak.lock()) request->completion->fail(cause);
  }
}

void PoolState::schedule_maintenance() {
  if (fork_guard_.is_inherited()) return;
  wakeup_event_->notify();
  if (phase_ != Phase::open || is_maintenance_scheduled_.exchange(true)) return;
  if (const FailurePtr cause = workers_->try_run([self = shared_from_this()] { self->run_maintenance(); })) {
    // The surplus stays until the next call, or until an allocation evicts it.
    is_maintenance_scheduled_ = false;
    if (has_requests_) fail_requests(cause);
  }
}

void PoolState::run_maintenance() {
  std::uint64_t allocations = get_totals().allocations;
  Instant next_trim_time = Clock::now() + tuning.pool.idle_timeout;

  while (phase_ == Phase::open) {
    wakeup_event_->reset();
    const bool has_blocked_request = serve_requests();
    const BlockCache::Totals current = get_totals();
    const bool is_trim_due = Clock::now() >= next_trim_time;
    const bool is_idle =
        is_trim_due && std::exchange(allocations, current.allocations) == current.allocations;
    if (is_idle || current.eager_count > 0) {
      const std::scoped_lock lock(mutex_);
      if (phase_ != Phase::open) return;
      const std::uint64_t released_bytes = current.cached + current.pending;
      release_idle(is_idle ? released_bytes - std::min(released_bytes, spec_.keep) : 0);
      heap_->trim();
    }
    if (is_trim_due) next_trim_time = Clock::now() + tuning.pool.idle_timeout;

    if (is_idle && !has_blocked_request && !has_surplus()) {
      is_maintenance_scheduled_ = false;
      // A release or a request just before that store has scheduled no other task.
      if (!(has_requests_ || has_surplus()) || is_maintenance_scheduled_.exchange(true)) return;
      continue;
    }

    // Nothing notifies the pool when another process frees device memory, so each trim also retries requests.
    std::vector<std::pair<Point, TimelineState::WaiterId>> waiters;
    for (Point& point :
         has_blocked_request || current.eager_count > 0 ? get_pending_points() : std::vector<Point>{}) {
      if (is_reached(point) && has_blocked_request) wakeup_event_->notify();
      if (is_reached(point)) continue;
      const auto waiter_id = point.timeline->add_waiter(
          point.value,
          [wakeup_event = wakeup_event_](const FailurePtr&, Completions&) { wakeup_event->notify(); });
      waiters.emplace_back(std::move(point), waiter_id);
    }
    wakeup_event_->wait_until(next_trim_time);
    for (const auto& [point, waiter_id] : waiters) point.timeline->remove_waiter(waiter_id);
  }
}

bool PoolState::has_surplus() {
  const BlockCache::Totals current = get_totals();
  return current.eager_count > 0 || current.cached + current.pending > spec_.keep;
}

/// Returns whether a request is still blocked.
bool PoolState::serve_requests() {
  while (true) {
    std::shared_ptr<AllocationRequest>
        request;  // Outlives the lock, since its destructor may release a block.
    FailurePtr failure;
    {
      const std::scoped_lock lock(mutex_);
      while (!requests_.empty() && !(request = requests_.front().lock())) requests_.pop_front();
      has_requests_ = request != nullptr;
      if (!request) return false;
      try {
        request->block = time_allocation(
            request->tag, [&] { return allocate_locked(*request->cache, request->bytes, request->tag); });
        if (request->block.get() == nullptr) return true;
      } catch (...) {
        failure = get_current_failure();
      }
      requests_.pop_front();
    }
    Completions completions;
    request->completion->complete(failure, completions);
  }
}

}  // namespace gantry::detail
