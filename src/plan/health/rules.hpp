#pragma once

#include <gantry/machine.hpp>

// The health rules: pure functions from a `Machine` to findings.
namespace gantry::planner {

/// The GPUs on which a fault keeps an application from starting.
enum class OpenRejects { none, selected, selectable };

struct HealthFinding {
  Finding finding;  ///< With the severity of a node check.
  OpenRejects open_rejects = OpenRejects::none;
};

using HealthFindings = std::vector<HealthFinding>;

/// Appends findings that name one GPU.
class GpuReporter {
 public:
  GpuReporter(const Machine& machine, int gpu, HealthFindings& findings)
      : machine_(machine), gpu_(gpu), findings_(findings) {}

  /// `message_suffix` continues a sentence that starts with the GPU's name. `hint` starts with the operator's
  /// action.
  void add(Severity severity, const char* code, const std::string& message_suffix, const char* hint,
           OpenRejects open_rejects = OpenRejects::none) const;

 private:
  const Machine& machine_;
  int gpu_;
  HealthFindings& findings_;
};

/// The rules that need only one GPU's facts.
void apply_gpu_rules(const PhysicalDevice& gpu, const GpuReporter& reporter);

/// The rules that compare a GPU with the other GPUs of its node.
void apply_peer_rules(const Machine& machine, HealthFindings& findings);

/// All rules, sorted by GPU.
HealthFindings apply_health_rules(const Machine& machine);

}  // namespace gantry::planner
