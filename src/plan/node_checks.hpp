#pragma once

#include "plan/report.hpp"

// Requirements on a node and its GPUs that do not depend on the placement search.
namespace gantry::planner {

/// Checks the `node` key.
void check_node(const Config& config, const Machine& machine, Report& report);

/// Checks the `expect` key, except for bandwidths. `is_selected` is false for a candidate GPU that stays
/// idle; its faults are warnings.
void check_expectations(const GroupConfig& group, const Machine& machine, int gpu, bool is_selected,
                        Purpose purpose, Report& report);

/// Checks the group's slices and context settings, and the GPU's compute mode and compute capability.
void check_settings(const GroupConfig& group, const Machine& machine, int gpu, Report& report);
void check_cpu_settings(const GroupConfig& group, Report& report);

/// The SM count of each of `slices` equal green contexts; 0 if the GPU has too few SMs.
std::optional<int> get_sms_per_slice(const PhysicalDevice& device, int slices);

}  // namespace gantry::planner
