#pragma once

#include <gantry/plan.hpp>
#include <gantry/text.hpp>

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <format>

namespace gantry::test {

constexpr std::uint64_t gib = std::uint64_t{1} << 30;

/// Healthy H100s with peer access over PCIe: two to a switch, and half on each of two NUMA nodes.
inline Machine make_pcie_node(int size) {
  Machine machine{.driver = Version{580, 65, 6}, .cuda = Version{13, 0}};
  for (int gpu = 0; gpu < size; ++gpu) {
    machine.gpus.push_back({.uuid = std::format("GPU-a{:03}f", gpu),
                            .model = "NVIDIA H100",
                            .pci = PciAddress{.bus = static_cast<std::uint8_t>(0x10 + gpu)},
                            .compute = Version{9, 0},
                            .memory = 80 * gib,
                            .free_memory = 79 * gib,
                            .multiprocessors = 132,
                            .threads_per_multiprocessor = 2048,
                            .numa = 2 * gpu / size,
                            .ecc = true,
                            .mig = false,
                            .pcie_gen = 5,
                            .pcie_width = 16,
                            .nvlinks = 0,
                            .switch_nvlinks = 0});
  }
  for (int a = 0; a < size; ++a) {
    for (int b = 0; b < size; ++b) {
      const PciePath path = machine.gpus[a].numa != machine.gpus[b].numa ? PciePath::system
                            : a / 2 == b / 2                             ? PciePath::one_switch
                                                                         : PciePath::numa_node;
      machine.connections.push_back({.nvlinks = 0, .path = path, .peer_access = true, .atomics = false});
    }
  }
  return machine;
}

inline void set_nvlinks(Machine& machine, int a, int b, std::uint8_t width) {
  for (const auto& [from, to] : {std::pair{a, b}, std::pair{b, a}}) {
    Connection& connection = machine.connection(from, to);
    *machine.gpus[from].nvlinks += width - *connection.nvlinks;
    connection.nvlinks = width;
    connection.atomics = width > 0;
  }
}

/// The same with NVLink between the pairs that `is_linked` selects.
template <class Joined>
Machine make_nvlink_node(int size, Joined is_linked, std::uint8_t width = 2) {
  Machine machine = make_pcie_node(size);
  for (int b = 0; b < size; ++b) {
    for (int a = 0; a < b; ++a) {
      if (is_linked(a, b)) set_nvlinks(machine, a, b, width);
    }
  }
  return machine;
}

/// The same with NVSwitches, which join the pairs that `is_linked` selects.
template <class Joined>
Machine make_switch_node(int size, Joined is_linked) {
  Machine machine = make_nvlink_node(size, is_linked, 18);
  for (PhysicalDevice& gpu : machine.gpus) gpu.nvlinks = gpu.switch_nvlinks = std::min(*gpu.nvlinks, 18);
  return machine;
}

inline Machine make_switch_node(int size) {
  return make_switch_node(size, [](int, int) { return true; });
}

inline Machine make_bridged_pairs(int size) {
  return make_nvlink_node(size, [](int a, int b) { return a / 2 == b / 2; }, 12);
}

/// Two meshes of four, with each GPU also joined to its twin in the other.
inline Machine make_cube_mesh() {
  return make_nvlink_node(8, [](int a, int b) { return a / 4 == b / 4 || b - a == 4; });
}

/// A node of which only the number of GPUs is known.
inline Machine make_blank_node(std::size_t size) {
  return {.gpus = std::vector<PhysicalDevice>(size), .connections = std::vector<Connection>(size * size)};
}

inline Plan make_plan(std::string_view yaml, const Machine& machine, const Rank& rank = {}) {
  return plan(parse_config(yaml, "node.yaml"), machine, rank);
}

inline std::string format_findings(const Plan& plan) {
  std::string text;
  for (const Finding& finding : plan.findings) text += to_string(finding) + "\n";
  return text;
}

/// Such as `train=0-3 ingest=4`.
inline std::string format_layout(const Plan& plan) {
  std::string text;
  for (const PlannedGroup& group : plan.groups) {
    text += (text.empty() ? "" : " ") + group.name + "=";
    std::vector<int> gpus;
    for (const std::size_t device : group.devices) {
      if (plan.devices[device].gpu) gpus.push_back(*plan.devices[device].gpu);
    }
    text += gpus.empty() ? "cpu" : format_index_list(gpus);
  }
  return text;
}

/// The layout of a plan that must have no findings.
inline std::string plan_clean_layout(std::string_view yaml, const Machine& machine, const Rank& rank = {}) {
  const Plan plan = make_plan(yaml, machine, rank);
  CHECK(format_findings(plan).empty());
  return format_layout(plan) + format_findings(plan);
}

/// Requires exactly one finding, with a hint, and with each of `phrases` in its message or hint.
inline Finding require_single_finding(const Plan& plan, Severity severity, std::string_view code,
                                      std::initializer_list<std::string_view> phrases = {}) {
  INFO(format_findings(plan));
  REQUIRE(plan.findings.size() == 1);
  const Finding& finding = plan.findings[0];
  CHECK(finding.severity == severity);
  CHECK(finding.code == code);
  CHECK(!finding.hint.empty());
  for (const std::string_view phrase : phrases) {
    CAPTURE(phrase);
    CHECK((finding.message + "\n" + finding.hint).find(phrase) != std::string::npos);
  }
  return finding;
}

/// The plan of a node on which one GPU has fewer NVLinks, without the health finding for that.
inline Plan plan_degraded_node(std::string_view yaml, const Machine& machine) {
  Plan plan = make_plan(yaml, machine);
  REQUIRE(std::erase_if(plan.findings,
                        [](const Finding& each) { return each.code == "health.fewer_nvlinks"; }) == 1);
  return plan;
}

/// The source line from the finding's column on.
inline std::string get_source_text(const Finding& finding) {
  return finding.location.column > 0 ? finding.location.text.substr(finding.location.column - 1) : "";
}

}  // namespace gantry::test
