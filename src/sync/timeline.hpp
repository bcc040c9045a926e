#pragma once

#include "sync/backoff.hpp"
#include "sync/fork_guard.hpp"
#include "sync/spin_lock.hpp"

#include <gantry/detail/point.hpp>

#include <boost/container/small_vector.hpp>

#include <map>
#include <mutex>
#include <vector>

namespace gantry::detail {

/// The executor that runs a timeline's handlers.
struct ExecutorBase {
  explicit ExecutorBase(WaitPolicy policy) : wait_policy(policy) {}
  virtual ~ExecutorBase() = default;

  const WaitPolicy wait_policy;
};

class Completions;

/// Notified once that a point is reached, on the thread that reaches it. It must be fast and never block.
class Waiter {
 public:
  virtual ~Waiter() = default;
  /// Waiters of points that it reaches in turn go into `completions`, so that long chains do not recurse.
  virtual void complete(const FailurePtr& failure, Completions& completions) noexcept = 0;
};

/// Waiters whose points are reached. The destructor notifies them, outside the timeline's lock.
class Completions {
 public:
  Completions() = default;
  Completions(const Completions&) = delete;
  Completions& operator=(const Completions&) = delete;
  ~Completions();

  void add(std::unique_ptr<Waiter> waiter, FailurePtr failure) {
    entries_.emplace_back(std::move(waiter), std::move(failure));
  }

 private:
  boost::container::small_vector<std::pair<std::unique_ptr<Waiter>, FailurePtr>, 8> entries_;
};

/// One reason why a point is not reached yet.
struct WaitReason {
  Point input;              ///< A point that it waits for, if any.
  bool is_stalled = false;  ///< Only the application can complete it. There is no `input` then.
  /// `input` signals a higher value, so the application may intend to signal this value itself.
  bool signals_higher_value = false;
  bool is_skipped_on_stall = false;  ///< The point's stream has failed, and skips `input` if that stalls.
};

/// Notified when points of a timeline get a new input.
class InputListener {
 public:
  /// All points up to `max_value` that changed have the same new input. It is called under the lock of
  /// `timeline`, so it must not block or use that timeline.
  virtual void on_input_change(const TimelineState& timeline, std::uint64_t max_value) = 0;

 protected:
  ~InputListener() = default;
};

/// A monotonic counter in which each reached value has succeeded or failed. All ordering is built on it.
/// Thread-safe.
class TimelineState : public std::enable_shared_from_this<TimelineState> {
 public:
  /// The awaited value and a unique index, for `remove_waiter`.
  using WaiterId = std::pair<std::uint64_t, std::uint64_t>;

  TimelineState(std::shared_ptr<ExecutorBase> executor, std::string name)
      : executor_(std::move(executor)), name_(std::move(name)) {}
  /// Fails the remaining waiters, since nothing can signal it any more.
  virtual ~TimelineState();

  const std::shared_ptr<ExecutorBase>& get_executor() const { return executor_; }
  const std::string& name() const { return name_; }
  WaitPolicy get_wait_policy() const { return executor_ ? executor_->wait_policy : WaitPolicy{}; }
  Point at(std::uint64_t value) { return {shared_from_this(), value}; }

  bool is_reached(std::uint64_t value) const { return reached_.load() >= value; }
  /// The highest value that was signaled.
  std::uint64_t get_position() const;
  /// `value` must be reached. Null if it succeeded.
  FailurePtr get_failure(std::uint64_t value) const {
    return value < first_failed_.load(std::memory_order_acquire) ? nullptr : find_failure(value);
  }
  /// The lowest value that has a waiter, or 0.
  std::uint64_t get_first_awaited() const { return first_awaited_.load(); }
  bool is_awaited() const { return get_first_awaited() != 0; }

  /// Returns false if `value` is reached already, or the timeline has failed.
  bool advance(std::uint64_t value, Completions& completions);
  /// Makes `value` fail with `cause` once it is reached. Call it with ascending values that are not reached.
  void set_failure(std::uint64_t value, const FailurePtr& cause);
  /// Reaches every remaining value, with the failure `cause`.
  void fail(const FailurePtr& cause, Completions& completions);
  /// Destroys the failures that lie wholly in [first, last]. Nothing may read them again.
  void erase_failures(std::uint64_t first, std::uint64_t last);
  bool advance(std::uint64_t value) {
    Completions completions;
    return advance(value, completions);
  }
  void fail(const FailurePtr& cause) {
    Completions completions;
    fail(cause, completions);
  }
  /// For a timeline with one point: reaches 1, with `failure` unless that is null.
  void complete(const FailurePtr& failure, Completions& completions) {
    failure ? fail(failure, completions) : void(advance(1, completions));
  }

  WaiterId make_waiter_id(std::uint64_t value) {
    return {value, next_waiter_index_.fetch_add(1, std::memory_order_relaxed)};
  }
  /// If the value is reached already, `waiter` is notified before this returns.
  void add_waiter(WaiterId waiter_id, std::unique_ptr<Waiter> waiter);
  template <std::invocable<const FailurePtr&, Completions&> Callback>
  WaiterId add_waiter(std::uint64_t value, Callback callback);
  /// Returns null if the waiter has been notified, or is about to be.
  std::unique_ptr<Waiter> remove_waiter(WaiterId waiter_id);

  /// Dispatches and polls toward `value` on the calling thread, without blocking.
  virtual void make_progress(std::uint64_t /*value*/) {}
  /// Makes `is_reached` true for all work that has completed by now.
  virtual void refresh() {}
  /// Whether it advances only when a thread calls `make_progress` or polls it.
  virtual bool is_polled() const { return false; }

  /// Iterates over the inputs of `value`. `cursor` starts at 0, and a reason without an input is the last.
  virtual WaitReason get_wait_reason(std::uint64_t /*value*/, std::size_t& /*cursor*/) const { return {}; }
  /// Names `value` in a message. `reason` is a result of `get_wait_reason`.
  virtual std::string describe_wait(std::uint64_t /*value*/, const WaitReason& /*reason*/) const {
    return name_;
  }
  /// If false, its points can get new inputs, and it then calls `notify_input_change`.
  virtual bool has_fixed_inputs() const { return true; }
  /// Caches a direct or indirect input that was stalled. Only fixed inputs may lead to it.
  virtual void set_stall_hint(const Point& /*input*/) {}
  virtual Point get_stall_hint() const { return {}; }

  void add_input_listener(InputListener& listener);
  /// `listener` is not called once this returns.
  void remove_input_listener(InputListener& listener);
  /// Call it after the change is visible to `get_wait_reason`. Without listeners it takes no lock.
  void notify_input_change(std::uint64_t max_value) const;

  /// The duration of recent blocking waits on it; see `Backoff`.
  std::atomic<Clock::duration> typical_wait{};
  /// The validation layer's own data, which lives as long as the timeline.
  std::shared_ptr<void> metadata;
  const ForkGuard fork_guard{};

 protected:
  /// Called after a waiter is added, outside the lock.
  virtual void on_waiter_added(std::uint64_t /*value*/, bool /*is_only_waiter*/) {}
  /// Returns once earlier waiters have been notified, so that notifications stay in order.
  virtual void wait_for_callbacks() {}

 private:
  struct FailedRange {
    std::uint64_t last;
    FailurePtr cause;
  };

  FailurePtr find_failure(std::uint64_t value) const;
  FailurePtr find_failure_locked(std::uint64_t value) const;
  void add_failure_locked(std::uint64_t first, FailedRange range);
  std::uint64_t get_last_failed() const { return failures_.empty() ? 0 : failures_.rbegin()->second.last; }
  void reach_locked(std::uint64_t value, Completions& completions);
  std::uint64_t find_first_awaited() const { return waiters_.empty() ? 0 : waiters_.begin()->first.first; }

  std::shared_ptr<ExecutorBase> executor_;
  std::string name_;
  alignas(64) std::atomic<std::uint64_t> reached_ = 0;
  std::atomic<std::uint64_t> first_failed_ = UINT64_MAX;
  std::atomic<std::uint64_t> first_awaited_ = 0;
  std::atomic<bool> has_input_listeners_ = false;
  alignas(
      64) mutable SpinLock lock_;  ///< Guards `position_`, the containers, and writes to the atomics above.
  std::uint64_t position_ = 0;
  std::atomic<std::uint64_t> next_waiter_index_ = 0;
  std::map<std::uint64_t, FailedRange> failures_;  ///< By their first value.
  std::map<WaiterId, std::unique_ptr<Waiter>> waiters_;
  std::vector<InputListener*> input_listeners_;
};

template <std::invocable<const FailurePtr&, Completions&> Callback>
TimelineState::WaiterId TimelineState::add_waiter(std::uint64_t value, Callback callback) {
  struct CallbackWaiter final : Waiter {
    explicit CallbackWaiter(Callback&& function) : callback_function(std::move(function)) {}
    void complete(const FailurePtr& failure, Completions& completions) noexcept override {
      callback_function(failure, completions);
    }
    Callback callback_function;
  };
  const WaiterId waiter_id = make_waiter_id(value);
  add_waiter(waiter_id, std::make_unique<CallbackWaiter>(std::move(callback)));
  return waiter_id;
}

inline bool is_reached(const Point& point) {
  return !point.timeline || point.timeline->is_reached(point.value);
}
inline bool is_inherited(const Point& point) {
  return point.timeline && point.timeline->fork_guard.is_inherited();
}
/// Throws in a forked child; see `ForkGuard`.
inline void require_same_process(const Point& point) {
  if (point.timeline) point.timeline->fork_guard.require_same_process();
}
inline FailurePtr get_failure(const Point& point) {
  return point.timeline ? point.timeline->get_failure(point.value) : nullptr;
}

}  // namespace gantry::detail
