#include "nodes.hpp"

#include <random>

namespace gantry::test {
namespace {

std::string make_config(std::string_view groups, std::string_view links) {
  return std::format("groups: {{{}}}\nlinks: [{}]\n", groups, links);
}

std::string format_links(const Plan& plan) {
  std::string text;
  for (const PlannedLink& link : plan.links) {
    text += std::format("{}{}>{}:{}", text.empty() ? "" : " ", link.from, link.to, to_string(link.route));
  }
  return text + format_findings(plan);
}

TEST_CASE("patterns give the pairs that they name") {
  const auto count = [](int size, std::string_view pattern) {
    return make_plan(make_config("a: {}", std::format("{{within: a, pattern: {}}}", pattern)),
                     make_pcie_node(size))
               .links.size() /
           2;
  };
  CHECK(count(5, "mesh") == 10);
  CHECK(count(5, "ring") == 5);
  CHECK(count(5, "line") == 4);
  CHECK(count(5, "star") == 4);
  CHECK(count(2, "ring") == 1);
  CHECK(count(1, "ring") == 0);
  CHECK(make_plan(make_config("a: {}", ""), make_pcie_node(2)).links.empty());
  CHECK(format_links(make_plan("groups: {a: {count: 2, replicas: 2}}", make_bridged_pairs(4))) ==
        "0>1:nvlink 1>0:nvlink 2>3:nvlink 3>2:nvlink");
  CHECK(format_links(make_plan(make_config("a: {count: 1}, b: {}", "{from: a, to: b.1, one_way: true}"),
                               make_pcie_node(3))) == "0>2:pcie");
  CHECK(format_links(make_plan(make_config("a: {devices: cpu}, b: {}", "{from: a, to: b, via: any}"),
                               make_pcie_node(1))) == "0>1:host 1>0:host");
}

TEST_CASE("slices of one GPU meet any link, and those of two link as their GPUs do") {
  const std::string config =
      make_config("a: {slices: 2}", "{within: a, pattern: line, via: nvlink, min_width: 12, atomics: true}");
  CHECK(format_links(make_plan(config, make_pcie_node(1))) == "0>1:local 1>0:local");
  CHECK(format_links(make_plan(config, make_bridged_pairs(2))) ==
        "0>1:local 1>0:local 1>2:nvlink 2>1:nvlink 2>3:local 3>2:local");
  require_single_finding(make_plan(config, make_pcie_node(2)), Severity::error, "link.no_nvlink");
}

TEST_CASE("a pair that is declared twice meets both") {
  const Plan plan = make_plan(
      make_config("a: {}",
                  "{within: a, via: any, min_bandwidth: 9GB/s}, {from: a.0, to: a.1, one_way: true}"),
      make_pcie_node(2));
  REQUIRE(plan.links.size() == 2);
  CHECK(plan.links[0].required);
  CHECK(plan.links[0].min_bandwidth == 9e9);
  CHECK(!plan.links[1].required);
  CHECK(plan.not_checked == std::vector<std::string>{"links within a: min_bandwidth 9GB/s"});
  CHECK(plan.status() == Status::pass);
}

TEST_CASE("the nearest GPUs are preferred: NVLink, a switch, a NUMA node") {
  const char* pair = "groups: {x: {devices: [1]}, a: {count: 2}}";
  CHECK(plan_clean_layout(pair, make_nvlink_node(8, [](int a, int b) { return a == 3 && b == 7; })) ==
        "x=1 a=3,7");
  CHECK(plan_clean_layout(pair, make_pcie_node(8)) == "x=1 a=2-3");
  CHECK(plan_clean_layout("groups: {x: {devices: [1]}, a: {count: 4}}", make_pcie_node(8)) == "x=1 a=4-7");
  CHECK(plan_clean_layout(make_config("a: {}", "{within: a, pattern: ring}"), make_switch_node(8)) ==
        "a=0-7");
}

TEST_CASE("groups and links are solved together") {
  const Machine one_bridge = make_nvlink_node(3, [](int, int b) { return b == 1; });
  CHECK(plan_clean_layout(make_config("first: {count: 1}, a: {count: 2}", "{within: a, via: nvlink}"),
                          one_bridge) == "first=2 a=0-1");

  const char* ring = "{within: a, pattern: ring, via: nvlink}";
  const Plan plan = make_plan(make_config("a: {}", ring), make_cube_mesh());
  CHECK(plan.status() == Status::pass);
  CHECK(std::ranges::count(plan.links, Route::nvlink, &PlannedLink::route) == 16);
  require_single_finding(make_plan(make_config("a: {devices: [0-7]}", ring), make_cube_mesh()),
                         Severity::error, "link.no_nvlink", {"`devices: [0, "});
}

TEST_CASE("an unmet link names the pair, the closest alternative and a hint") {
  const Finding finding = require_single_finding(
      make_plan("groups: {train: {}}\nlinks:\n  - within: train\n    via: nvlink\n", make_bridged_pairs(4)),
      Severity::error, "link.no_nvlink",
      {"train needs NVLink between GPU 0 and GPU 2, which only share the CPU interconnect",
       "NVLink joins {0, 1} and {2, 3} here. Use `count: 2`, or `via: peer`."});
  CHECK(finding.location.line == 4);
  CHECK(get_source_text(finding) == "nvlink");
  CHECK(finding.gpus == std::vector{0, 1, 2, 3});

  const auto require_failure = [](std::string_view groups, std::string_view link, const Machine& machine,
                                  std::string_view code, std::string_view phrase) {
    return get_source_text(require_single_finding(make_plan(make_config(groups, link), machine),
                                                  Severity::error, code, {phrase}));
  };
  CHECK(require_failure("a: {}", "{within: a, via: nvlink, min_width: 18}", make_bridged_pairs(2),
                        "link.too_narrow", "`min_width: 12`")
            .starts_with("18"));
  require_failure("a: {}", "{within: a, atomics: true}", make_pcie_node(2), "link.no_atomics",
                  "`atomics: false`");
  require_failure("a: {}", "{from: a.0, to: a.2}", make_pcie_node(2), "link.no_member", "a gets 2 devices");
  require_failure("x: {devices: [0, 2]}, a: {count: 2}", "{within: a, via: nvlink}", make_bridged_pairs(4),
                  "link.no_nvlink", "could be met alone");

  Machine one_way = make_pcie_node(2);
  one_way.connection(0, 1).peer_access = false;
  require_failure("a: {}", "{within: a}", one_way, "link.no_peer_access", "only the other way");
  CHECK(format_links(make_plan("groups: {a: {}}", one_way)) == "0>1:host 1>0:pcie");
  Machine split = make_bridged_pairs(2);
  split.gpus[1].mig = true;
  require_failure("a: {}", "{within: a}", split, "link.no_peer_access", "MIG");
}

TEST_CASE("a GPU whose NVLinks are down fails its links, though PCIe works") {
  const Machine machine = make_switch_node(8, [](int a, int b) { return a != 3 && b != 3; });
  require_single_finding(plan_degraded_node(make_config("a: {}", "{within: a, via: nvlink}"), machine),
                         Severity::error, "link.no_nvlink", {"all with GPU 3"});
}

TEST_CASE("a pair has no more NVLinks than either of its GPUs has up") {
  const std::string config = make_config("a: {}", "{within: a, via: nvlink, min_width: 18}");
  Machine machine = make_switch_node(4);
  machine.gpus[3].nvlinks = machine.gpus[3].switch_nvlinks = 12;
  require_single_finding(plan_degraded_node(config, machine), Severity::error, "link.too_narrow",
                         {"have 12", "all with GPU 3"});
  machine.gpus[3].nvlinks = machine.gpus[3].switch_nvlinks = 0;
  require_single_finding(plan_degraded_node(config, machine), Severity::error, "link.no_nvlink",
                         {"all with GPU 3"});
  CHECK(format_links(plan_degraded_node("groups: {a: {devices: [0, 3]}}", machine)) == "0>1:pcie 1>0:pcie");
}

TEST_CASE("a group without a count cannot leave a GPU idle to meet a link") {
  Machine machine = make_switch_node(5, [](int a, int b) { return a != 0 || b != 1; });
  machine.gpus[3].model = machine.gpus[4].model = "T4";
  const std::string config =
      make_config("a: {match: {model: '*H100'}}, b: {count: 1}", "{within: a, via: nvlink}");
  const Plan plan = make_plan(config, machine);
  CHECK(plan.status() == Status::pass);
  CHECK(plan.devices.size() == 3);
  CHECK(plan.devices.back().gpu < 2);
}

TEST_CASE("every violated constraint is reported in one run") {
  const Plan plan =
      make_plan(make_config("a: {count: 3, same_numa: true, expect: {ecc: false}}, b: {count: 9}",
                            "{within: a, via: nvlink}, {within: b}"),
                make_bridged_pairs(4));
  std::vector<std::string> codes(plan.findings.size());
  std::ranges::transform(plan.findings, codes.begin(), &Finding::code);
  CHECK(codes == std::vector<std::string>{"group.too_few", "group.not_same_numa", "link.no_nvlink",
                                          "expect.ecc", "expect.ecc"});
}

TEST_CASE("an undetermined link is unknown, and an optional one goes through the host") {
  for (const char* link : {"{within: a}", "{within: a, via: nvlink}"}) {
    require_single_finding(make_plan(make_config("a: {}", link), make_blank_node(3)), Severity::unknown,
                           "link.unknown");
  }
  CHECK(format_links(make_plan("groups: {a: {}}", make_blank_node(2))) == "0>1:host 1>0:host");
}

TEST_CASE("without an NVSwitch a GPU has at most 8 peers") {
  const std::string mesh = make_config("a: {}", "{within: a}");
  CHECK(plan_clean_layout(mesh, make_pcie_node(9)) == "a=0-8");
  require_single_finding(make_plan(mesh, make_pcie_node(10)), Severity::error, "link.too_many_peers");
  require_single_finding(make_plan(make_config("a: {count: 1}, b: {count: 4}, c: {}",
                                               "{from: a, to: b}, {from: c, to: a, one_way: true}"),
                                   make_pcie_node(10)),
                         Severity::error, "link.too_many_peers");

  Machine hidden_switch = make_switch_node(16);
  for (PhysicalDevice& gpu : hidden_switch.gpus) gpu.switch_nvlinks.reset();
  CHECK(plan_clean_layout(mesh, hidden_switch) == "a=0-15");

  const Plan plan =
      make_plan(make_config("a: {}", "{within: a, via: any}, {from: a.0, to: a.5}"), make_pcie_node(10));
  require_single_finding(plan, Severity::warning, "link.peer_limit");
  std::vector<int> peers(10);
  for (const PlannedLink& link : plan.links) {
    if (link.route != Route::host) ++peers[link.from];
    if (link.required) CHECK(link.route == Route::pcie);
  }
  CHECK(std::ranges::max(peers) == 8);
  CHECK(std::ranges::min(peers) >= 6);
}

TEST_CASE("feasibility and infeasibility are both decided on large nodes") {
  const Machine trays = make_switch_node(72, [](int a, int b) { return a % 9 == b % 9; });
  const Machine torus = make_nvlink_node(
      36, [](int a, int b) { return (b - a) % 24 == 6 || (a / 6 == b / 6 && (b - a) % 4 == 1); });
  const auto status = [](std::string_view group, std::string_view pattern, const Machine& machine) {
    return make_plan(make_config(std::format("a: {{{}}}", group),
                                 std::format("{{within: a, via: nvlink, pattern: {}}}", pattern)),
                     machine)
        .status();
  };
  CHECK(status("count: 3, replicas: 18", "mesh", trays) == Status::pass);
  CHECK(status("count: 3, replicas: 19", "mesh", trays) == Status::fail);
  CHECK(status("count: 9", "line", trays) == Status::fail);
  CHECK(status("count: 36", "ring", torus) == Status::pass);
  CHECK(status("count: 35", "ring", torus) == Status::fail);
}

TEST_CASE("a search that runs out of steps is unknown") {
  std::mt19937 random(1);
  const Machine machine = make_switch_node(200, [&](int, int) { return random() % 10 != 0; });
  require_single_finding(make_plan(make_config("a: {count: 50}", "{within: a, via: nvlink}"), machine),
                         Severity::unknown, "plan.gave_up");
}

TEST_CASE("too many links or pools are rejected before they are expanded") {
  GroupConfig group{.name = "a", .slices = 16};
  for (int i = 0; i < 200; ++i) group.pools.push_back({.name = std::format("p{}", i)});
  require_single_finding(
      plan({.groups = {group}, .links = std::vector<LinkConfig>{}}, make_pcie_node(100), {}),
      Severity::invalid, "plan.too_large", {"pools"});
  require_single_finding(make_plan("groups: {a: {slices: 16}}", make_pcie_node(100)), Severity::invalid,
                         "plan.too_large");
}

}  // namespace
}  // namespace gantry::test
