#pragma once

#include "../child.hpp"
#include "checkpoint.hpp"

#include <gantry/finding.hpp>

#include <optional>

namespace gantry::cli {

/// Tracks the child's steps from the parent process. It enforces each step's timeout, and attributes a hang
/// or a crash to a step.
class Watchdog {
 public:
  /// A watched step takes milliseconds, so this long without a heartbeat is a hang.
  static constexpr std::chrono::seconds step_timeout{5};

  Checkpoint checkpoint;
  std::vector<std::string> planned_steps;  ///< Every step of the check, once the node is open.
  bool restart_requested = false;
  /// The level of the driver calls that the child is making, if it is making any.
  std::optional<Level> driver_level;
  /// The level at which a child crashed or hung in the driver.
  std::optional<Level> driver_failure;
  /// A timeout counts as a hang only if the child had run this long without progress.
  Clock::duration min_hang_duration = step_timeout;
  std::vector<std::pair<std::string, std::chrono::duration<double>>>
      timings;  ///< Durations of the completed stages.

  /// Starts a part of the run that has no step timeout, since it may be slow on a healthy node.
  void enter_stage(const Step& stage);
  /// Starts the timeout of `step`, or resets it if `step` is already running.
  void begin_step(const Step& step);
  void end_step(const std::string& description);
  /// Adds `elapsed` running time. Returns false once a step exceeds `step_timeout`.
  bool advance_time(Clock::duration elapsed);

  const Step& get_current_step() const { return running_.empty() ? stage_ : running_.front().step; }
  /// The planned steps that have no result.
  std::vector<std::string> get_incomplete_steps() const;

  /// Appends the finding for `child_exit`, if any, to `findings`. Returns whether to start another child.
  bool handle_child_exit(const ChildExit& child_exit, Findings& findings);

 private:
  struct RunningStep {
    Step step;
    Clock::duration age{};
  };

  Step merge_running_steps() const;

  Step stage_;
  Clock::duration time_without_progress_{};
  Clock::time_point stage_start_ = Clock::now();
  std::vector<RunningStep> running_;
  /// A hang or a crash among concurrent steps. Reported unless one of them reproduces it when run
  /// exclusively.
  std::optional<Finding> unattributed_;
};

}  // namespace gantry::cli
