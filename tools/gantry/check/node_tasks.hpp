#pragma once

#include "task.hpp"

#include <gantry/topology.hpp>

// Builds the tasks of a check for all of `plan`. `topology` needs only the devices of the tasks that run.
// Both must outlive the tasks.
namespace gantry::cli {

/// Tests each device's streams, pools and arithmetic.
Phase make_device_test_phase(const Plan& plan, const Topology& topology);
/// Reads each GPU's PCIe link under load.
Phase make_pcie_phase(const Plan& plan, const Topology& topology);
/// Measures each GPU's memory and host bandwidth, then each link that uses peer access or has a minimum.
std::vector<Phase> make_bandwidth_phases(const Plan& plan, const Topology& topology);

/// The distinct GPUs among a copy's endpoints, for `Step::gpus`.
std::vector<int> make_gpu_list(std::optional<int> first, std::optional<int> second = {});
/// Such as `train.0 (GPU 4)`.
std::string format_device_name(const PlannedDevice& device);

/// The result of a step that threw `error`. If that indicates a hardware fault, the finding is `fault`. If
/// the step only could not run, it is an `unknown` finding with `skipped_code`, or none if that is empty.
TaskResult make_error_result(const Error& error, Finding fault, std::string_view skipped_code);

}  // namespace gantry::cli
