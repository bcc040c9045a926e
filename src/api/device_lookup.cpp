#include "api/device_lookup.hpp"

#include "base/checks.hpp"

#include <gantry/error.hpp>
#include <gantry/text.hpp>

#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/predicate.hpp>

#include <format>

namespace gantry::detail {
namespace {

/// An empty `gpu` is the CPU.
std::string get_hardware_name(std::optional<int> gpu) { return gpu ? "cuda:" + std::to_string(*gpu) : "cpu"; }

bool matches_name(const Machine& machine, std::optional<int> gpu, std::string_view name) {
  const auto matches = [name](std::string_view candidate) {
    return !candidate.empty() && boost::iequals(name, candidate, std::locale::classic());
  };
  if (matches(get_hardware_name(gpu))) return true;
  if (!gpu) return false;
  const PhysicalDevice& physical = machine.gpus[*gpu];
  return matches(physical.uuid) || (physical.pci && physical.pci == parse_pci_address(name));
}

std::optional<int> find_hardware(const Machine& machine, std::string_view name) {
  std::vector<std::optional<int>> candidates;
  for (int gpu = 0; gpu < std::ssize(machine.gpus) && machine.gpus[gpu].visible; ++gpu)
    candidates.emplace_back(gpu);
  candidates.emplace_back();
  std::vector<std::string> names;
  for (const std::optional<int>& each : candidates) {
    if (matches_name(machine, each, name)) return each;
    names.push_back(get_hardware_name(each));
  }
  throw_unknown_name("open_devices", "device", name, "this machine", names);
}

}  // namespace

void throw_unknown_name(std::string_view operation, std::string_view kind, std::string_view name,
                        std::string_view owner, const std::vector<std::string>& valid_names) {
  throw_invalid_argument("{}: {} has no {} {}; it has {}", operation, owner, kind, quote(name),
                         boost::join(valid_names, ", "));
}

std::size_t find_device_index(const Plan& plan, std::string_view name) {
  for (std::size_t index = 0; index < plan.devices.size(); ++index) {
    if (plan.devices[index].name == name) return index;
  }
  std::vector<std::string> names;
  for (std::size_t index = 0; index < plan.devices.size(); ++index) {
    const PlannedDevice& device = plan.devices[index];
    if (matches_name(plan.machine, device.gpu, name)) return index;
    names.push_back(device.slice == 0 ? device.name + " (" + get_hardware_name(device.gpu) + ")"
                                      : device.name);
  }
  throw_unknown_name("Topology::device", "device", name, "the topology", names);
}

Config make_config(const std::vector<GpuId>& devices, const Machine& machine) {
  if (devices.empty()) throw_invalid_argument("open_devices: devices is empty");
  std::vector<GpuId> gpus;
  Config config;
  for (const GpuId& id : devices) {
    const auto* name = std::get_if<std::string>(&id);
    if (name == nullptr) {
      gpus.push_back(id);
    } else if (const std::optional<int> gpu = find_hardware(machine, *name)) {
      gpus.emplace_back(*gpu);
    } else {
      config.groups.push_back({.name = "cpu", .devices = DeviceSet::cpu});
    }
  }
  if (!gpus.empty()) config.groups.insert(config.groups.begin(), {.name = "main", .devices = gpus});
  return config;
}

}  // namespace gantry::detail
