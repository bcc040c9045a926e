#pragma once

#include "stream/blocking_dependency.hpp"
#include "stream/completion_poller.hpp"
#include "stream/failed_wait.hpp"
#include "stream/graph_cache.hpp"
#include "stream/op_cursor.hpp"

namespace gantry::detail {

/// Turns a stream's ops into driver calls, on whichever thread holds the dispatch lock: the submitter of an
/// idle stream, a thread that waits for the stream, a worker for `native` callables, and otherwise the
/// progress thread. Work with an unmet dependency stays on the host, so a thread blocks here only in a
/// callable or the `GpuQuiescer`.
///
/// `lock_` guards every member that is not atomic, except `blocker_`. It is taken before the locks of the
/// stream's other parts, and another stream's only by `try_lock`.
class alignas(64) Dispatcher {
 public:
  Dispatcher(StreamCore& core, CompletionPoller& poller);

  /// Empty if another thread is dispatching. An application's thread passes its own `last_submission`, since
  /// any driver call may block, and that thread must not wait for later work.
  std::optional<DispatchResult> try_dispatch(DispatchCaller caller,
                                             std::uint64_t last_submission = UINT64_MAX);

  bool is_locked() const { return lock_.is_locked(); }
  bool is_blocked() const { return blocker_.is_blocked; }
  bool is_assigned_to_worker() const { return is_assigned_to_worker_; }
  /// The thread that runs a callable of the stream, if any.
  std::thread::id get_calling_thread() const { return calling_thread_; }
  std::thread::id exchange_calling_thread(std::thread::id thread) { return calling_thread_.exchange(thread); }
  WaitReason get_wait_reason(std::uint64_t submission) const { return blocker_.get_wait_reason(submission); }

  /// These four implement the functions of `StreamQueue` with the same names.
  std::shared_ptr<const hal::Event> get_event_after(std::uint64_t submission);
  void fail_pending(const FailurePtr& cause, DeferredReleases& releases);
  bool is_idle();
  void release();

 private:
  friend GpuQuiescer;

  // dispatcher.cpp
  DispatchResult dispatch_ops(DispatchCaller caller, std::uint64_t last_submission);
  DispatchResult dispatch_next_op(DispatchCaller caller);
  DispatchResult dispatch_callable(const CallOp& call, DispatchCaller caller);
  DispatchResult terminate_after_loss();
  /// Whether ops that could be dispatched now may be deferred.
  bool may_defer(DispatchCaller caller) const {
    return caller == DispatchCaller::progress && !core_.dispatched->is_awaited();
  }
  bool should_throttle(DispatchCaller caller);
  std::uint64_t get_in_flight_op_count() const {
    return cursor_.get_op_count() - core_.tracker.get_retired_op_count();
  }
  void notify_started(std::size_t op_count);
  /// Returns the driver's error, if any. A device loss propagates, and terminates the stream.
  static FailurePtr catch_driver_error(const auto& call) try {
    call();
    return nullptr;
  } catch (const Error& error) {
    if (is_device_loss(error.code())) throw;
    return get_current_failure();
  }
  void call_or_fail_submission(const auto& call) {
    if (FailurePtr error = catch_driver_error(call); error && !failure_) failure_ = std::move(error);
  }

  // dispatcher_waits.cpp
  bool should_skip(const Op& op);
  DispatchResult dispatch_wait(const WaitOp& wait);
  DispatchResult start_host_step(const StepOp& step);
  DispatchResult await_host_step();
  DispatchResult block_on(const Point& resume_point, const Point& dependency);
  void set_dependency(Point dependency);
  void resume_dispatch();

  // dispatcher_launches.cpp
  DispatchResult dispatch_launches(DispatchCaller caller);
  std::span<const Op> get_batchable_ops(std::size_t offset) const;
  bool should_coalesce(std::size_t launch_count);
  std::unique_ptr<hal::ExecutableGraph> instantiate_graph(std::span<const hal::GraphNode> nodes,
                                                          Clock::duration max_wait);
  void launch_graph(const GraphCache::BatchSelection& batch);

  // dispatcher_markers.cpp
  bool advance_cursor();
  void finish_op();
  void finish_graph_node(bool has_marker);
  bool is_only_submission(std::size_t remaining_op_count) const;
  bool prefers_counter(std::uint64_t submission) const;
  bool try_record_event();
  void insert_end_marker();
  void insert_failure_marker();
  void insert_marker();
  bool is_earlier_work_complete(DeferredReleases& releases);

  SpinLock lock_;
  StreamCore& core_;
  CompletionPoller& poller_;
  std::atomic<bool> is_assigned_to_worker_ = false;
  std::atomic<std::thread::id> calling_thread_;
  BlockingDependency blocker_;
  OpCursor cursor_;
  DeferredReleases releases_;

  GraphCache graph_cache_;
  std::size_t direct_launch_count_ = 0;  ///< The next launches, for which the cache has no graph.
  Instant coalescing_start_ = Instant::max();
  bool has_launched_ = false;  ///< In this call of `dispatch_ops`.

  bool has_unmarked_work_ = false;          ///< The driver got work since the last marker.
  std::uint64_t last_only_submission_ = 0;  ///< The latest one that was the stream's only work.

  FailurePtr failure_;                       ///< What submissions fail with, until a recovery.
  bool has_last_submission_failed_ = false;  ///< Consecutive failed submissions share one marker.
  std::uint64_t last_failed_submission_ = 0;
  std::unique_ptr<FailedWait> failed_wait_;  ///< While the next op is a wait of a failed submission.
  bool lacks_host_thread_ = false;  ///< The thread of a host stream could not start, so no op has run.
};

}  // namespace gantry::detail
