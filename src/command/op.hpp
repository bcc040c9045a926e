#pragma once

#include "hal/hal.hpp"
#include "sync/timeline.hpp"

namespace gantry::detail {

/// An op that needs host work, such as a copy of pageable memory. Each object runs once.
class HostStep {
 public:
  struct StartResult {
    Point blocking_point;             ///< Dispatch blocks until this point, and inherits its failure.
    std::function<void()> finalizer;  ///< Runs after the work that the step enqueued has completed.
  };

  virtual ~HostStep() = default;
  /// Whether the stream's earlier work must complete before `start`.
  virtual bool requires_earlier_completion() { return true; }
  /// Must not block. `submission_end` is the completion point of the step's submission.
  virtual StartResult start(hal::Stream& stream, const Point& submission_end) = 0;
  /// Thread-safe. After it returns, the step no longer accesses the application's memory.
  virtual void cancel() {}
};

struct WaitOp {
  Point point;
  bool inherits_failure = true;
};
struct CallOp {
  std::function<void(Native&)> enqueue;
};
struct RecoverOp {};
using StepOp = std::shared_ptr<HostStep>;

/// One unit of a stream's work, lowered for its device.
struct Op {
  std::variant<std::monostate, hal::Launch, hal::Copy, WaitOp, CallOp, StepOp, RecoverOp> operation;
  std::shared_ptr<const void> keep_alive;  ///< Retained until the op has completed.
  std::uint64_t replay_id = 0;      ///< If not 0, identifies a launch that recurs with the same arguments.
  bool is_last = false;             ///< Whether it is the last op of its submission.
  bool runs_after_failure = false;  ///< Runs even after a failure, as zeroing must.
};

using Ops = std::vector<Op>;

inline bool is_batchable(const Op& op) {
  const auto* launch = std::get_if<hal::Launch>(&op.operation);
  return launch != nullptr && launch->function->is_batchable;
}

}  // namespace gantry::detail
