#pragma once

#include "sync/backoff.hpp"
#include "sync/tuning.hpp"

#include <algorithm>

// Dispatch decisions. They read no clock and no shared state, and call no driver.
namespace gantry::detail {

/// Which kind of thread holds the dispatch lock.
enum class DispatchCaller { application, progress, worker };

/// Why dispatch stopped, unless it is `continuing`.
enum class DispatchResult {
  continuing,
  drained,
  blocked,       ///< A waiter resumes it.
  throttled,     ///< Work in flight must complete first.
  deferred,      ///< It is to be retried soon.
  needs_worker,  ///< The next op is a callable.
  yielded,       ///< Other streams are to be dispatched first.
};

/// How the host detects that the work before a completion marker is complete.
enum class MarkerKind {
  counter,  ///< The GPU increments a counter in mapped host memory.
  event,    ///< By `cuEventQuery`, or else with the next `counter` marker.
  none,     ///< With the previous marker, since the driver got no work in between.
};

enum class SubmitAction {
  dispatch_and_wait,  ///< Return only once the driver has the submission.
  try_dispatch,       ///< Dispatch it on this thread, unless another holds the lock.
  wake_progress_thread,
  none,  ///< The thread that dispatches the previous submission continues with this one.
};

struct SubmitInputs {
  /// The application may use the `cudaStream_t` right after the call, and this thread can wait for dispatch.
  bool must_precede_raw_calls;
  bool is_previous_dispatched;
  bool is_in_burst;
};

constexpr SubmitAction select_submit_action(const SubmitInputs& inputs) {
  if (inputs.must_precede_raw_calls) return SubmitAction::dispatch_and_wait;
  if (!inputs.is_previous_dispatched) return SubmitAction::none;
  return inputs.is_in_burst ? SubmitAction::wake_progress_thread : SubmitAction::try_dispatch;
}

struct MarkerInputs {
  bool has_unmarked_work;  ///< The driver got work since the previous marker.
  bool is_raw;             ///< External code may have added work.
  bool is_polled;
  bool prefers_counter;  ///< The application is expected to wait for this submission before the next.
};

/// The counter is the fastest to read, but writing it stalls the stream for 2 us, and stalls other streams of
/// its hardware queue until the work before it completes. An event costs almost nothing until it is queried.
constexpr MarkerKind select_marker_kind(const MarkerInputs& inputs) {
  if (inputs.is_raw) return MarkerKind::counter;
  if (!inputs.has_unmarked_work) return MarkerKind::none;
  return inputs.is_polled && !inputs.prefers_counter ? MarkerKind::event : MarkerKind::counter;
}

struct StreamLoad {
  Clock::duration op_duration;
  /// In-flight ops before the latest marker. The completion of later ones cannot be detected, so nothing may
  /// wait for them.
  std::uint64_t marked_op_count;
  std::size_t busy_stream_count;  ///< Of the device.
};

/// Whether one more op would wait long in a hardware queue that other streams need.
constexpr bool would_block_hardware_queue(const StreamLoad& load, std::size_t hardware_queue_count) {
  return load.op_duration >= tuning.dispatch.slow_op_duration &&
         load.busy_stream_count > hardware_queue_count && load.marked_op_count > 1;
}

/// A graph saves host time, which is no gain while the GPU is far slower than the host.
constexpr bool is_gpu_bound(const StreamLoad& load) {
  const auto stream_count = static_cast<long>(std::max<std::size_t>(load.busy_stream_count, 1));
  return load.marked_op_count > 0 && load.op_duration > tuning.graph.gpu_bound_op_duration * stream_count;
}

struct CoalescingInputs {
  bool can_batch_grow;  ///< Later launches could join the batch.
  std::uint64_t in_flight_op_count;
};

/// Whether a batch may wait for more launches, which it may while the GPU has enough work.
constexpr bool may_coalesce(const CoalescingInputs& inputs) {
  return inputs.can_batch_grow && inputs.in_flight_op_count >= tuning.dispatch.min_in_flight_ops_to_coalesce;
}

/// Whether the progress thread must retry, since nothing will wake it when dispatch can continue.
constexpr bool needs_dispatch_retry(DispatchResult result, bool is_polled) {
  return result != DispatchResult::drained && result != DispatchResult::blocked &&
         (result != DispatchResult::throttled || is_polled);
}

}  // namespace gantry::detail
