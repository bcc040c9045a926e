#include "nodes.hpp"

namespace gantry::test {
namespace {

Plan plan_group(std::string_view keys, const Machine& machine) {
  return make_plan(std::format("groups: {{a: {{{}}}}}", keys), machine);
}

TEST_CASE("each expectation passes at the GPU's value, fails past it, and is unknown without it") {
  const std::vector<std::array<const char*, 3>> cases{
      {"ecc", "true", "false"},          {"mig", "false", "true"},    {"min_pcie_gen", "5", "6"},
      {"min_pcie_width", "8", "16"},     {"min_nvlinks", "12", "13"}, {"min_free_memory", "79GiB", "80GiB"},
      {"min_free_memory", "98%", "99%"},
  };
  Machine machine = make_bridged_pairs(4);
  for (PhysicalDevice& gpu : machine.gpus) gpu.pcie_width = 8;
  for (const auto& [key, met, unmet] : cases) {
    CAPTURE(key);
    const std::string good = std::format("expect: {{{}: {}}}", key, met);
    CHECK(plan_group(good, machine).findings.empty());
    require_single_finding(plan_group(good, make_blank_node(2)), Severity::unknown, "expect.unknown");
    const Finding finding =
        require_single_finding(plan_group(std::format("expect: {{{}: {}}}", key, unmet), machine),
                               Severity::error, std::format("expect.{}", key), {"on GPUs 0-3"});
    CHECK(get_source_text(finding).starts_with(unmet));
  }
}

TEST_CASE("one cause is one finding, across GPUs and groups") {
  Machine machine = make_pcie_node(4);
  machine.gpus[0].pcie_gen = machine.gpus[3].pcie_gen = 4;
  machine.gpus[2].pcie_gen = 2;
  require_single_finding(
      make_plan("{defaults: {expect: {min_pcie_gen: 5}}, groups: {a: {count: 2}, b: {}}}", machine),
      Severity::error, "expect.min_pcie_gen", {"generation 2 on GPU 2", "generation 4 on GPUs 0,3"});
}

TEST_CASE("bandwidth requirements are deferred to check") {
  const Plan plan =
      plan_group("expect: {min_host_bandwidth: 48GB/s, min_memory_bandwidth: 2TB/s}", make_pcie_node(2));
  CHECK(plan.findings.empty());
  CHECK(plan.not_checked ==
        std::vector<std::string>{"a: min_host_bandwidth 48GB/s", "a: min_memory_bandwidth 2TB/s"});
}

TEST_CASE("versions are compared as numbers") {
  const auto with = [](std::string_view node, const Machine& machine) {
    return make_plan(std::format("{{node: {{{}}}, groups: {{a: {{}}}}}}", node), machine);
  };
  CHECK(with("min_driver: '580.9', min_cuda: '13.0'", make_pcie_node(1)).findings.empty());
  require_single_finding(with("min_driver: '580.105'", make_pcie_node(1)), Severity::error, "node.old_driver",
                         {"580.65.06"});
  require_single_finding(with("min_cuda: '13.1'", make_pcie_node(1)), Severity::error, "node.old_cuda");
  require_single_finding(with("min_cuda: '13.1'", make_blank_node(1)), Severity::unknown, "node.unknown");
}

TEST_CASE("no choice of GPUs hides a fault") {
  const std::vector<std::tuple<Health, Severity, const char*>> cases{
      {{.needs_reset = true}, Severity::error, "health.needs_reset"},
      {{.remap_failed = true}, Severity::error, "health.remap_failed"},
      {{.fabric_ready = false}, Severity::error, "health.fabric_not_ready"},
      {{.uncorrectable_ecc_errors = 2}, Severity::warning, "health.ecc_errors"},
      {{.hardware_slowdown = true}, Severity::warning, "health.slowdown"},
  };
  for (const auto& [health, severity, code] : cases) {
    Machine machine = make_pcie_node(4);
    machine.gpus[3].health = health;
    CHECK(require_single_finding(plan_group("", machine), severity, code).gpus == std::vector{3});
    require_single_finding(plan_group("count: 1", machine), severity, code);
    require_single_finding(make_plan("{node: {gpus: 4}, groups: {a: {devices: [0]}}}", machine), severity,
                           code);
    require_single_finding(plan_group("devices: [0]", machine), Severity::warning, code, {"cannot select"});
  }
  const Machine down = make_switch_node(4, [](int a, int) { return a != 0; });
  require_single_finding(plan_group("count: 2", down), Severity::warning, "health.fewer_nvlinks",
                         {"GPU 0", "0 active"});
  require_single_finding(plan_degraded_node("groups: {a: {count: 2, expect: {min_nvlinks: 18}}}", down),
                         Severity::warning, "expect.min_nvlinks", {"idle", "GPU 0"});
}

TEST_CASE("a prohibited GPU fails, and an exclusive or busy one does not") {
  Machine machine = make_pcie_node(1);
  machine.gpus[0].compute_mode = ComputeMode::exclusive;
  machine.gpus[0].processes = 1;
  CHECK(plan_group("", machine).findings.empty());
  require_single_finding(plan_group("expect: {min_free_memory: 100%}", machine), Severity::unknown,
                         "expect.min_free_memory");
  machine.gpus[0].compute_mode = ComputeMode::prohibited;
  require_single_finding(plan_group("", machine), Severity::error, "device.prohibited");
}

TEST_CASE("a GPU that CUDA 13 has no code for fails the group that gets it, and no other") {
  Machine machine = make_pcie_node(3);
  machine.gpus[0].compute = Version{7, 0};
  machine.gpus[1].compute = Version{7, 5};
  const Finding finding =
      require_single_finding(plan_group("", machine), Severity::error, "device.too_old",
                             {"7.5 or later, but found 7.0 on GPU 0", "match: {min_compute: 7.5}"});
  CHECK(finding.gpus == std::vector{0});
  CHECK(plan_clean_layout("groups: {a: {match: {min_compute: 7.5}}}", machine) == "a=1-2");
  machine.gpus[0].compute.reset();
  CHECK(plan_group("", machine).findings.empty());
}

TEST_CASE("slices follow the GPU's granularity") {
  CHECK(plan_group("slices: 4", make_pcie_node(1)).devices.at(3).multiprocessors == 32);
  CHECK(plan_group("slices: 16", make_pcie_node(1)).findings.empty());
  require_single_finding(plan_group("slices: 17", make_pcie_node(1)), Severity::error, "slices.too_many",
                         {"capacity for 16"});
  require_single_finding(plan_group("slices: 2", make_blank_node(1)), Severity::unknown, "slices.unknown");
}

TEST_CASE("a setting that the GPU does not support is reported") {
  Machine turing = make_pcie_node(1);
  turing.gpus[0].compute = Version{7, 5};
  CHECK(plan_group("limits: {sync_depth: 4, shared_bank: 4B}", turing).findings.empty());
  require_single_finding(plan_group("limits: {sync_depth: 4}", make_pcie_node(1)), Severity::error,
                         "setting.unsupported", {"sync_depth"});
  require_single_finding(plan_group("limits: {shared_bank: 8B}", turing), Severity::error,
                         "setting.unsupported");
  require_single_finding(plan_group("limits: {persisting_l2: 1MiB}", turing), Severity::error,
                         "setting.unsupported");
  require_single_finding(plan_group("limits: {sync_depth: 4}", make_blank_node(1)), Severity::unknown,
                         "setting.unknown");
  for (const GroupConfig& cpu :
       {GroupConfig{.name = "a", .devices = DeviceSet::cpu, .slices = 2},
        GroupConfig{.name = "a", .devices = DeviceSet::cpu, .expect = {.ecc = true}},
        GroupConfig{.name = "a", .devices = DeviceSet::cpu, .context = {.cache = Cache::prefer_l1}}}) {
    CHECK(plan({.groups = {cpu}}, make_pcie_node(1), {}).status() == Status::invalid);
  }
}

TEST_CASE("a completion mode that the CPU lacks is a warning, unless it is the GPUs' default") {
  for (const std::string mode : {"spin", "balanced"}) {
    require_single_finding(plan_group("devices: cpu, completion: " + mode, make_pcie_node(1)),
                           Severity::warning, "setting.no_effect", {mode});
  }
  require_single_finding(
      plan({.groups = {{.name = "a", .devices = DeviceSet::cpu, .completion = Completion::spin}}},
           make_pcie_node(1), {}),
      Severity::warning, "setting.no_effect");
  CHECK(plan_group("devices: cpu, completion: sleep", make_pcie_node(1)).findings.empty());
  CHECK(make_plan("{defaults: {completion: spin}, groups: {a: {}, b: {devices: cpu}}}", make_pcie_node(1))
            .findings.empty());
}

TEST_CASE("pools are resolved to bytes for each slice, with the default first") {
  const Plan plan = plan_group(
      "slices: 2, pools: {scratch: {limit: 10GiB}, main: {limit: 50%, reserve: 10%}}", make_pcie_node(1));
  const std::vector<PlannedPool>& pools = plan.devices.at(1).pools;
  CHECK(std::tie(pools.at(0).name, pools[0].limit, pools[0].reserve, pools[0].keep) ==
        std::tuple{"main", 20 * gib, 4 * gib, 4 * gib});
  CHECK(pools.at(1).keep == gib);
  require_single_finding(plan_group("pools: {main: {limit: 1%, reserve: 1GiB}}", make_pcie_node(1)),
                         Severity::error, "pool.over_limit");
  require_single_finding(plan_group("pools: {main: {limit: 81GiB}}", make_pcie_node(1)), Severity::warning,
                         "pool.limit_above_memory");
}

TEST_CASE("the memory budget counts reserves, stacks, heap and printf") {
  Machine machine = make_pcie_node(2);
  const char* reserve = "slices: 2, pools: {main: {reserve: 30GiB}}, ";
  const auto with = [&](std::string_view limits) {
    return plan_group(std::format("{}limits: {{{}}}", reserve, limits), machine);
  };
  CHECK(with("stack: 64KiB, malloc_heap: 2GiB").findings.empty());
  const Finding finding =
      require_single_finding(with("stack: 64KiB, malloc_heap: 3GiB, printf_fifo: 1GiB"), Severity::error,
                             "memory.over_budget", {"80.5GiB", "16.5GiB for the stacks"});
  CHECK(get_source_text(finding).starts_with("30GiB"));
  require_single_finding(with("stack: 64KiB, malloc_heap: 3GiB"), Severity::error, "memory.not_free");
  machine.gpus[0].processes = machine.gpus[1].processes = 1;
  require_single_finding(with("stack: 64KiB, malloc_heap: 3GiB"), Severity::warning, "memory.not_free");
  require_single_finding(plan_group("pools: {main: {reserve: 1GiB}}", make_blank_node(1)), Severity::unknown,
                         "memory.unknown");
}

}  // namespace
}  // namespace gantry::test
