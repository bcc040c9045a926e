#include "sync/timeline.hpp"

#include "base/checks.hpp"
#include "sync/retain.hpp"

#include <algorithm>
#include <utility>

namespace gantry::detail {

Completions::~Completions() {
  // NOLINTNEXTLINE(modernize-loop-convert): waiters append to `entries_` during the loop.
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const auto [waiter, failure] = std::move(entries_[index]);
    waiter->complete(failure, *this);
  }
}

TimelineState::~TimelineState() {
  if (!is_awaited()) return;
  if (fork_guard.is_inherited()) {
    retain_until_exit(std::make_shared<decltype(waiters_)>(std::move(waiters_)));
  } else {
    fail(make_failure(errc::closed, name_ + " was destroyed before it was signaled"));
  }
}

std::uint64_t TimelineState::get_position() const {
  const std::scoped_lock lock(lock_);
  return position_;
}

FailurePtr TimelineState::find_failure(std::uint64_t value) const {
  const std::scoped_lock lock(lock_);
  return find_failure_locked(value);
}

FailurePtr TimelineState::find_failure_locked(std::uint64_t value) const {
  GANTRY_ASSERT(lock_.is_locked());
  const auto next = failures_.upper_bound(value);
  if (next == failures_.begin()) return nullptr;
  const FailedRange& range = std::prev(next)->second;
  return value <= range.last ? range.cause : nullptr;
}

bool TimelineState::advance(std::uint64_t value, Completions& completions) {
  const std::scoped_lock lock(lock_);
  if (value <= reached_.load(std::memory_order_relaxed)) return false;
  position_ = value;
  reach_locked(value, completions);
  return true;
}

void TimelineState::set_failure(std::uint64_t value, const FailurePtr& cause) {
  const std::scoped_lock lock(lock_);
  if (!is_reached(value) && get_last_failed() < value) add_failure_locked(value, {value, cause});
}

void TimelineState::fail(const FailurePtr& cause, Completions& completions) {
  const std::scoped_lock lock(lock_);
  if (is_reached(UINT64_MAX)) return;
  add_failure_locked(std::max(position_, get_last_failed()) + 1, {UINT64_MAX, cause});
  reach_locked(UINT64_MAX, completions);
}

void TimelineState::add_failure_locked(std::uint64_t first, FailedRange range) {
  if (failures_.empty()) first_failed_ = first;
  if (!failures_.empty() && failures_.rbegin()->second.cause == range.cause &&
      get_last_failed() + 1 == first) {
    failures_.rbegin()->second.last = range.last;
  } else {
    failures_.emplace_hint(failures_.end(), first, std::move(range));
  }
}

void TimelineState::erase_failures(std::uint64_t first, std::uint64_t last) {
  decltype(failures_) erased;  // Outlives the lock, since it runs the destructors of exceptions.
  const std::scoped_lock lock(lock_);
  for (auto range = failures_.lower_bound(first); range != failures_.end() && range->second.last <= last;)
    erased.insert(failures_.extract(range++));
  first_failed_ = failures_.empty() ? UINT64_MAX : failures_.begin()->first;
}

void TimelineState::reach_locked(std::uint64_t value, Completions& completions) {
  GANTRY_ASSERT(lock_.is_locked() && value > reached_);
  reached_ = value;
  if (waiters_.empty()) return;
  auto waiter = waiters_.begin();
  for (; waiter != waiters_.end() && waiter->first.first <= value; ++waiter) {
    completions.add(std::move(waiter->second), find_failure_locked(waiter->first.first));
  }
  waiters_.erase(waiters_.begin(), waiter);
  first_awaited_.store(find_first_awaited(), std::memory_order_relaxed);
}

void TimelineState::add_waiter(WaiterId waiter_id, std::unique_ptr<Waiter> waiter) {
  Completions completions;
  std::unique_lock lock(lock_);
  if (is_reached(waiter_id.first)) {
    completions.add(std::move(waiter), find_failure_locked(waiter_id.first));
    lock.unlock();
    return wait_for_callbacks();
  }
  const bool is_only_waiter = waiters_.empty();
  waiters_.emplace_hint(waiters_.end(), waiter_id, std::move(waiter));
  if (find_first_awaited() == waiter_id.first) first_awaited_ = waiter_id.first;
  lock.unlock();
  on_waiter_added(waiter_id.first, is_only_waiter);
}

std::unique_ptr<Waiter> TimelineState::remove_waiter(WaiterId waiter_id) {
  const std::scoped_lock lock(lock_);
  auto entry = waiters_.extract(waiter_id);
  first_awaited_ = find_first_awaited();
  return entry ? std::move(entry.mapped()) : nullptr;
}

void TimelineState::add_input_listener(InputListener& listener) {
  const std::scoped_lock lock(lock_);
  input_listeners_.push_back(&listener);
  has_input_listeners_ = true;
}

void TimelineState::remove_input_listener(InputListener& listener) {
  const std::scoped_lock lock(lock_);
  std::erase(input_listeners_, &listener);
  has_input_listeners_ = !input_listeners_.empty();
}

void TimelineState::notify_input_change(std::uint64_t max_value) const {
  if (!has_input_listeners_) return;
  const std::scoped_lock lock(lock_);
  for (InputListener* listener : input_listeners_) listener->on_input_change(*this, max_value);
}

}  // namespace gantry::detail
