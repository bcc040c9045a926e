#include "task.hpp"

#include <future>

namespace gantry::cli {
namespace {

using Round = std::vector<const Task*>;

class Runner {
 public:
  Runner(Checkpoint& checkpoint, const ReportSender& sender,
         const std::function<void(const TaskResult&)>& on_result)
      : checkpoint_(checkpoint), sender_(sender), on_result_(on_result) {}

  bool run(const Phase& phase) {
    sender_.begin_stage({phase.description});
    for (const Task& task : phase.tasks) pending_.push_back(&task);
    for (Round round; !is_gpu_lost_ && !(round = select_next_round()).empty();) {
      for (const Task* task : run_concurrently(round)) {
        if (!is_gpu_lost_) run_concurrently({task});
      }
    }
    return !is_gpu_lost_;
  }

 private:
  Round select_next_round() {
    Round round;
    std::set<int> used_gpus;
    bool is_full = false;
    std::erase_if(pending_, [&](const Task* task) {
      const auto& [description, gpus] = task->step;
      if (checkpoint_.completed_steps.contains(description) || checkpoint_.is_excluded(gpus)) return true;
      const bool is_exclusive = task->is_exclusive || checkpoint_.is_serial;
      if (is_full || (is_exclusive && !round.empty()) ||
          std::ranges::any_of(gpus, [&](int gpu) { return used_gpus.contains(gpu); }))
        return false;
      round.push_back(task);
      used_gpus.insert(gpus.begin(), gpus.end());
      is_full = is_exclusive;
      return true;
    });
    return round;
  }

  /// Returns the tasks that must be rerun exclusively.
  Round run_concurrently(const Round& round) {
    std::vector<std::future<TaskResult>> results;
    results.reserve(round.size());
    for (const Task* task : round) {
      results.push_back(std::async(std::launch::async, [this, task] {
        const auto heartbeat = [&] { sender_.begin_watched(task->step); };
        heartbeat();
        TaskResult result = task->run(heartbeat);
        sender_.end_watched(task->step);
        return result;
      }));
    }
    Round retries;
    for (std::size_t index = 0; index < round.size(); ++index) {
      const TaskResult result = results[index].get();
      if (result.is_too_slow && round.size() > 1) {
        retries.push_back(round[index]);
      } else {
        record_result(round[index]->step, result);
      }
    }
    return retries;
  }

  void record_result(const Step& step, const TaskResult& result) {
    if (!result.findings.empty()) sender_.add(result.findings);
    if (result.measurement) sender_.add(*result.measurement);
    if (result.pcie) sender_.add(*result.pcie);
    if (result.is_complete) {
      checkpoint_.completed_steps.insert(step.description);
      sender_.mark_completed(step);
    }
    if (result.has_fault) {
      checkpoint_.failed_gpus.insert(step.gpus);
      sender_.mark_failed(step.gpus);
    }
    is_gpu_lost_ |= result.is_gpu_lost;
    on_result_(result);
  }

  Checkpoint& checkpoint_;
  const ReportSender& sender_;
  const std::function<void(const TaskResult&)>& on_result_;
  Round pending_;
  bool is_gpu_lost_ = false;
};

}  // namespace

bool run_phases(const std::vector<Phase>& phases, Checkpoint& checkpoint, const ReportSender& sender,
                const std::function<void(const TaskResult&)>& on_result) {
  std::vector<std::string> planned_steps;
  for (const Phase& phase : phases) {
    for (const Task& task : phase.tasks) planned_steps.push_back(task.step.description);
  }
  sender.set_planned_steps(planned_steps);
  Runner runner(checkpoint, sender, on_result);
  return std::ranges::all_of(phases, [&](const Phase& phase) { return runner.run(phase); });
}

}  // namespace gantry::cli
