#include "watchdog.hpp"

#include "../describe/layout.hpp"

#include <format>
#include <utility>

namespace gantry::cli {
namespace {

Finding make_exit_finding(const ChildExit& child_exit, const Step& step) {
  constexpr const char* log_hint =
      "Reboot the node if this recurs. Look for `Xid` or `NVRM` in the kernel's log.";
  switch (child_exit.kind) {
    case ChildExit::Kind::stopped:
      return {Severity::error, "check.hung",
              std::format("no progress for {} while {}", Watchdog::step_timeout, step.description), log_hint,
              step.gpus};
    case ChildExit::Kind::timed_out:
      return {Severity::unknown, "command.timeout", "timed out while " + step.description,
              "Raise `--timeout`. If it stops here again, this step hangs.", step.gpus};
    case ChildExit::Kind::interrupted:
      return {Severity::unknown, "command.interrupted", "the run was interrupted while " + step.description,
              "Run it again.", step.gpus};
    default:
      return {Severity::unknown, "command.crashed",
              std::format("the run terminated ({}) while {}", child_exit.cause, step.description), log_hint,
              step.gpus};
  }
}

}  // namespace

void Watchdog::enter_stage(const Step& stage) {
  time_without_progress_ = {};
  const Clock::time_point now = Clock::now();
  timings.emplace_back(std::exchange(stage_, stage).description, now - std::exchange(stage_start_, now));
}

void Watchdog::begin_step(const Step& step) {
  end_step(step.description);
  running_.push_back({step});
}

void Watchdog::end_step(const std::string& description) {
  time_without_progress_ = {};
  std::erase_if(running_, [&](const RunningStep& each) { return each.step.description == description; });
}

bool Watchdog::advance_time(Clock::duration elapsed) {
  time_without_progress_ += elapsed;
  for (RunningStep& each : running_) each.age += elapsed;
  return std::ranges::none_of(running_, [](const RunningStep& each) { return each.age > step_timeout; });
}

std::vector<std::string> Watchdog::get_incomplete_steps() const {
  std::vector<std::string> incomplete = planned_steps;
  std::erase_if(incomplete, [&](const std::string& description) {
    return checkpoint.completed_steps.contains(description);
  });
  return incomplete;
}

Step Watchdog::merge_running_steps() const {
  if (running_.empty()) return stage_;
  Step all{""};
  for (const RunningStep& each : running_) {
    layout::append(all.description, each.step.description, ", and ");
    all.gpus.insert(all.gpus.end(), each.step.gpus.begin(), each.step.gpus.end());
  }
  return all;
}

bool Watchdog::handle_child_exit(const ChildExit& child_exit, Findings& findings) {
  const Step step = merge_running_steps();
  const std::size_t running_count = std::exchange(running_, {}).size();
  const bool should_restart = std::exchange(restart_requested, false);
  const bool hung_or_crashed =
      child_exit.kind == ChildExit::Kind::stopped || child_exit.kind == ChildExit::Kind::died;
  const bool hung =
      child_exit.kind == ChildExit::Kind::timed_out && time_without_progress_ >= min_hang_duration;
  if (hung || child_exit.kind == ChildExit::Kind::died)
    driver_failure = std::max(driver_failure, driver_level);
  driver_level.reset();
  checkpoint.restarted = true;
  enter_stage({});

  if (hung_or_crashed && running_count > 1) {  // One blocked driver call can block the others.
    unattributed_ = make_exit_finding(child_exit, step);
    return checkpoint.is_serial = true;
  }
  if (child_exit.kind != ChildExit::Kind::finished) findings.push_back(make_exit_finding(child_exit, step));
  if (hung_or_crashed && running_count == 1) {
    if (unattributed_ && unattributed_->code == findings.back().code) unattributed_.reset();
    checkpoint.completed_steps.insert(step.description);
    checkpoint.failed_gpus.insert(step.gpus);
    return true;
  }
  if (should_restart && (hung_or_crashed || child_exit.kind == ChildExit::Kind::finished)) return true;
  if (unattributed_) findings.push_back(*unattributed_);
  return false;
}

}  // namespace gantry::cli
