#include "node_tasks.hpp"

#include <gantry/probes.hpp>

#include <format>

namespace gantry::cli {
namespace {

/// Stops at the first test that fails, since the others depend on it.
TaskResult test_device(const Device& device, const PlannedDevice& planned, const Heartbeat& heartbeat) {
  const char* code = "check.kernel_failed";
  const char* test = "test kernel";
  try {
    for (const Stream& stream : device.streams()) {
      heartbeat();
      stream.self_test(2 * Watchdog::step_timeout);
    }
    code = "check.memory_failed";
    test = "memory test";
    for (const PlannedPool& pool : planned.pools) {
      heartbeat();
      test_memory(device, pool.name);
      device.pool(pool.name).trim();
    }
    code = "check.compute_failed";
    test = "arithmetic test";
    test_arithmetic(device);
    return {};
  } catch (const Error& error) {
    return make_error_result(
        error,
        {.code = code,
         .message = std::format("{} did not pass the {}", format_device_name(planned), test),
         .gpus = make_gpu_list(planned.gpu)},
        "check.not_tested");
  }
}

/// The generation or the width of a PCIe link.
struct PcieProperty {
  const char* code;  ///< The finding code, which is also the config key.
  const char* name;
  std::optional<int> current;
  std::optional<int> achievable;
  std::optional<int> minimum;
};

void evaluate_pcie(const PcieProperty& property, const PlannedDevice& planned, const GroupConfig& group,
                   TaskResult& result) {
  const std::string subject = std::format("the PCIe {} of {}", property.name, format_device_name(planned));
  const char* hint = "Reseat the card, and check its slot, its riser and the BIOS's power settings.";
  const std::vector<int> gpus = make_gpu_list(planned.gpu);
  if (!property.current) {
    result.is_complete = false;
    if (!property.minimum) return;
    result.findings.push_back({Severity::unknown, "check.not_measured",
                               "the driver does not report " + subject + " under load",
                               "A hypervisor may hide it. Expect `min_host_bandwidth` instead.", gpus,
                               group.places.at(property.code)});
  } else if (property.current < property.minimum) {
    result.findings.push_back({Severity::error, property.code,
                               std::format("{} must be at least {}, but under load it is {}", subject,
                                           *property.minimum, *property.current),
                               hint, gpus, group.places.at(property.code)});
  } else if (!property.minimum && property.current < property.achievable) {
    result.findings.push_back({Severity::warning, "check.pcie_degraded",
                               std::format("{} could be {}, but under load it is {}", subject,
                                           *property.achievable, *property.current),
                               hint, gpus});
  }
}

TaskResult read_pcie(const Plan& plan, const Device& device, const PlannedDevice& planned) {
  const GroupConfig& group = plan.groups[planned.group].config;
  const PhysicalDevice& gpu = plan.machine.gpus[*planned.gpu];
  const Expect& expect = group.expect;
  try {
    const GpuReading current = read_gpu_under_load(device);
    TaskResult result;
    if (current.pcie_gen || current.pcie_width)
      result.pcie = PcieLink{*planned.gpu, current.pcie_gen.value_or(0), current.pcie_width.value_or(0)};
    evaluate_pcie({"expect.min_pcie_gen", "generation", current.pcie_gen, gpu.pcie_gen, expect.min_pcie_gen},
                  planned, group, result);
    // Slots and virtual machines commonly give a GPU half of its lanes, but not fewer.
    const std::optional<int> normal_width =
        gpu.max_pcie_width ? std::max(gpu.pcie_width, std::optional(*gpu.max_pcie_width / 2))
                           : gpu.pcie_width;
    evaluate_pcie({"expect.min_pcie_width", "width", current.pcie_width, normal_width, expect.min_pcie_width},
                  planned, group, result);
    return result;
  } catch (const Error& error) {
    return make_error_result(error,
                             {.code = "check.copy_failed",
                              .message = std::format("the PCIe link of {} could not be put under load",
                                                     format_device_name(planned)),
                              .gpus = make_gpu_list(planned.gpu)},
                             expect.min_pcie_gen || expect.min_pcie_width ? "check.not_measured" : "");
  }
}

}  // namespace

Phase make_device_test_phase(const Plan& plan, const Topology& topology) {
  Phase phase{"testing the devices"};
  for (const PlannedDevice& planned : plan.devices) {
    phase.tasks.push_back({{"testing " + format_device_name(planned), make_gpu_list(planned.gpu)},
                           [&](const Heartbeat& heartbeat) {
                             return test_device(topology.device(planned.name), planned, heartbeat);
                           }});
  }
  return phase;
}

Phase make_pcie_phase(const Plan& plan, const Topology& topology) {
  Phase phase{"reading the PCIe links"};
  for (const PlannedDevice& planned : plan.devices) {
    if (!planned.gpu || planned.slice != 0) continue;
    phase.tasks.push_back(
        {{"reading the PCIe link of " + format_device_name(planned), make_gpu_list(planned.gpu)},
         [&](const Heartbeat&) { return read_pcie(plan, topology.device(planned.name), planned); }});
  }
  return phase;
}

std::vector<int> make_gpu_list(std::optional<int> first, std::optional<int> second) {
  std::vector<int> gpus;
  if (first) gpus.push_back(*first);
  if (second && second != first) gpus.push_back(*second);
  return gpus;
}

std::string format_device_name(const PlannedDevice& device) {
  return device.gpu ? std::format("{} (GPU {})", device.name, *device.gpu) : device.name;
}

TaskResult make_error_result(const Error& error, Finding fault, std::string_view skipped_code) {
  const auto is_one_of = [&](std::initializer_list<errc> codes) {
    return std::ranges::any_of(codes, [&](errc code) { return error.code() == code; });
  };
  fault.message += std::format(": {}", error.what());
  if (!is_one_of({errc::out_of_memory, errc::unsupported, errc::busy, errc::invalid_argument})) {
    fault.hint = error.code() == errc::driver
                     ? "Replace the GPU. A later pass does not disprove a wrong result."
                     : "Reset the GPU. Look for `Xid` in the kernel's log first.";
    return {.findings = {std::move(fault)}, .has_fault = true, .is_gpu_lost = error.code() != errc::driver};
  }
  if (skipped_code.empty()) return {.is_complete = false};
  fault.severity = Severity::unknown;
  fault.code = skipped_code;
  fault.hint = error.code() == errc::busy
                   ? "Check again when the host has free CPU time."
                   : "It needs free memory on the GPU, in the pools and under `pinned`.";
  return {.findings = {std::move(fault)}, .is_complete = false};
}

}  // namespace gantry::cli
