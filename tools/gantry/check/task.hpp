#pragma once

#include "../report.hpp"

namespace gantry::cli {

/// The result of one step.
struct TaskResult {
  Findings findings;
  std::optional<Measurement> measurement;
  std::optional<PcieLink> pcie;
  bool is_complete = true;   ///< False if the step could not run.
  bool is_too_slow = false;  ///< Concurrent steps may be the cause.
  bool has_fault = false;    ///< Later steps on this GPU or link would repeat the finding.
  bool is_gpu_lost = false;  ///< A GPU is lost to this process.
};

/// Resets the step's timeout in the parent's `Watchdog`.
using Heartbeat = std::function<void()>;

/// A step of a check on an open node.
struct Task {
  Step step;
  /// Calls `heartbeat` before each unit of work. Does not throw.
  std::function<TaskResult(const Heartbeat& heartbeat)> run;
  bool is_exclusive = false;  ///< Uses host bandwidth, which all GPUs share.
};

struct Phase {
  std::string description;
  std::vector<Task> tasks;  ///< They may run in any order.
};

/// Runs, phase by phase, the tasks that `checkpoint` has not completed or excluded, and updates it. Tasks
/// with disjoint GPUs run concurrently; one that is too slow is rerun exclusively. Each final result goes to
/// `sender`, then to `on_result`. Returns false early if only a new process can continue.
bool run_phases(const std::vector<Phase>& phases, Checkpoint& checkpoint, const ReportSender& sender,
                const std::function<void(const TaskResult&)>& on_result);

}  // namespace gantry::cli
