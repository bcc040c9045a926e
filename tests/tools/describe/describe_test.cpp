#include "tools/gantry/describe/describe.hpp"

#include "tests/plan/nodes.hpp"

#include <functional>

namespace gantry::test {
namespace {

using cli::describe;

void check_contains_all(const std::string& text, std::initializer_list<std::string_view> phrases) {
  for (const std::string_view phrase : phrases) {
    CAPTURE(text, phrase);
    CHECK(text.find(phrase) != std::string::npos);
  }
}

std::vector<Machine> make_sample_machines() {
  Machine mixed = make_bridged_pairs(4);
  mixed.host = "odd\nhost: x";
  mixed.gpus[2].model = "it's [a] *\\ \xff\n\"GPU\"";
  mixed.connection(3, 0).peer_access = false;
  std::vector<Machine> machines{mixed, make_pcie_node(10), make_switch_node(16),
                                make_switch_node(24, [](int a, int b) { return a / 8 == b / 8; })};
  for (const auto& file : std::filesystem::directory_iterator("config/machines"))
    machines.push_back(load_machine(file));
  REQUIRE(machines.size() >= 8);
  return machines;
}

TEST_CASE("a node passes its initial config, and fails it after any degradation") {
  for (const Machine& machine : make_sample_machines()) {
    const std::string text = cli::generate_initial_config(machine);
    CAPTURE(text);
    const Config config = parse_config(text);
    CHECK(format_findings(plan(config, machine, {})).empty());

    const auto check_fails_after = [&](std::string_view fault, const std::function<void(Machine&)>& degrade) {
      Machine degraded = machine;
      degrade(degraded);
      CAPTURE(fault);
      CHECK(plan(config, degraded, {}).status() == Status::fail);
    };
    const std::size_t last = machine.gpus.size() - 1;
    check_fails_after("a GPU less", [](Machine& m) { m.gpus.back().visible = false; });
    check_fails_after("an older driver", [](Machine& m) { --m.driver->major; });
    check_fails_after("another model", [](Machine& m) { m.gpus[0].model += " Lite"; });
    check_fails_after("less memory", [](Machine& m) { *m.gpus.back().memory -= gib; });
    check_fails_after("ECC off", [](Machine& m) { m.gpus[0].ecc = false; });
    check_fails_after("MIG on", [](Machine& m) { m.gpus[0].mig = true; });
    check_fails_after("slower PCIe", [](Machine& m) { --*m.gpus.back().pcie_gen; });
    check_fails_after("fewer lanes", [](Machine& m) { *m.gpus[0].pcie_width /= 2; });
    if (machine.gpus[0].nvlinks > 0)
      check_fails_after("an NVLink down", [](Machine& m) { --*m.gpus[0].nvlinks; });
    // Beyond the peer limit, only the nearest pairs can be required.
    for (std::size_t other = last > max_peers ? last - max_peers / 2 : 0; other < last; ++other) {
      CAPTURE(other);
      if (machine.connection(last, other).nvlinks > 0) {
        check_fails_after("a narrower pair", [&](Machine& m) { --*m.connection(last, other).nvlinks; });
      }
      if (machine.connection(other, last).peer_access == true) {
        check_fails_after("no peer access",
                          [&](Machine& m) { m.connection(other, last).peer_access = false; });
      }
    }
  }
}

TEST_CASE("an initial config requires only known, stable properties") {
  CHECK(make_plan(cli::generate_initial_config(make_blank_node(3)), make_blank_node(3)).findings.empty());
  CHECK(make_plan(cli::generate_initial_config({}), {}).status() == Status::fail);

  Machine guest = make_pcie_node(1);
  guest.gpus[0].numa.reset();
  guest.gpus[0].pcie_width = 0;
  guest.gpus[0].nvlinks = guest.gpus[0].switch_nvlinks = 18;
  const std::string config = cli::generate_initial_config(guest);
  guest.gpus[0].uuid = "GPU-b";
  guest.gpus[0].free_memory = gib;
  CHECK(make_plan(config, guest).findings.empty());
}

TEST_CASE("an initial config requires NVLinks whose peer access is unknown") {
  const Machine machine = parse_machine("{gpus: 2, connections: [{nvlinks: 4}]}");
  check_contains_all(cli::generate_initial_config(machine), {"{within: main, via: nvlink, min_width: 4}"});
}

TEST_CASE("a machine shows its GPUs, links, NUMA nodes and faults") {
  Machine machine = make_bridged_pairs(4);
  machine.connection(0, 3).peer_access = false;
  machine.connection(0, 2).peer_access.reset();
  machine.gpus[1].health.needs_reset = true;
  check_contains_all(describe(machine),
                     {"4 GPUs, driver 580.65.06, CUDA 13.0", "gen 5 x16", "0000:11:00.0", "GPU-a003f",
                      "health.needs_reset", "  0  .     NV12  SYS?  SYS!\n", "  1     2-3\n"});
  CHECK(describe(Machine{}) == "0 GPUs\n");
  check_contains_all(describe(make_blank_node(2)), {"NUMA nodes are not known", "0  .  ?"});
}

TEST_CASE("a large node and its plan fit on a screen") {
  const Machine machine = make_switch_node(72, [](int a, int b) { return a != 5 && b != 5; });
  const Plan plan = make_plan("groups: {a: {}}", machine);
  check_contains_all(describe(machine), {"NVLink joins {0-4,6-71}, and not 5"});
  check_contains_all(describe(plan), {"a.0 to a.71  0-71", "nvlink  0         4970"});
  check_contains_all(cli::draw(plan), {"72 devices", "4970 links"});
  for (const std::string& text : {describe(machine), describe(plan), cli::draw(plan)})
    CHECK(std::ranges::count(text, '\n') < 30);
}

TEST_CASE("a plan shows its devices, links, unused GPUs and unchecked requirements") {
  const Plan plan = make_plan(R"(
groups:
  a: {devices: [0, 1], expect: {min_host_bandwidth: 9GB/s}}
  b: {devices: [2], slices: 2, pools: {main: {limit: 2GiB, reserve: 1GiB}}}
links: [{within: a, via: nvlink}, {within: b}, {from: b.0, to: a.0, one_way: true}]
)",
                              make_bridged_pairs(4));
  check_contains_all(describe(plan), {"a: 2 devices", "64   main 2GiB (1GiB reserved)", "GPUs in no group: 3",
                                      "b.0  pcie    -       .      local", "a: min_host_bandwidth 9GB/s"});
  const std::string graph = cli::draw(plan);
  check_contains_all(graph, {"b.1\\nGPU 2, slice 1", "n0 -> n1 [color=\"#2e7d32\", penwidth=2, dir=none]",
                             "n2 -> n0 [color=\"#1565c0\"]"});
  CHECK(graph.find("n1 -> n0") == std::string::npos);
  check_contains_all(
      describe(make_plan("{groups: {a: {}}, links: [{within: a, via: nvlink}]}", make_pcie_node(2))),
      {"does not meet"});
}

TEST_CASE("control characters and markup in names are escaped") {
  Machine machine = make_pcie_node(1);
  machine.host = machine.gpus[0].uuid = machine.gpus[0].model = "\x1b[2J\"]; x [\\N &lt;";
  const Plan plan = make_plan("groups: {a: {}}", machine);
  CHECK((describe(machine) + describe(plan) + cli::generate_initial_config(machine)).find('\x1b') ==
        std::string::npos);
  check_contains_all(cli::draw(plan), {R"(\\x1b[2J\"]; x [\\N &amp;lt;")"});
}

}  // namespace
}  // namespace gantry::test
