// Opening nodes with faulty links and GPUs. Only the simulation can inject the faults.
#include "node.hpp"

#include <catch2/generators/catch_generators.hpp>

namespace {

Findings get_open_findings(const Simulation& simulation, const std::string& config,
                           const OpenOptions& options = {.link_timeout = 500ms}) {
  try {
    open_topology(simulation, config, options);
  } catch (const Rejected& rejected) {
    return rejected.findings();
  }
  return {};
}

constexpr const char* four_linked_gpus =
    "groups: {main: {count: 4, cache: prefer_l1}}\nlinks: [{within: main, via: nvlink}]";

}  // namespace

TEST_CASE("a required link that drops data or hangs fails open and is named, and the others are verified") {
  require_simulation("it injects link faults");
  const Simulation simulation = make_simulation();
  const bool should_hang = GENERATE(false, true);
  should_hang ? simulation.hang(0, 3) : simulation.drop(0, 3);
  simulation.drop(2, 1);
  const Findings findings = get_open_findings(simulation, four_linked_gpus);
  REQUIRE(findings.size() == 2);
  CHECK(findings[0].code == (should_hang ? "link.hung" : "link.corrupt"));
  CHECK(findings[0].gpus == std::vector{0, 3});
  CHECK(findings[0].location.line == 2);
  CHECK(findings[1].gpus == std::vector{2, 1});
  CHECK(status_of(findings) == Status::fail);

  simulation.repair(0, 3);
  const Topology reopened = open_topology(simulation, "groups: {main: {count: 1}}");
  CHECK(wait_until([&] { return reopened.device("main.0").settings().cache == Cache::none; }));
}

TEST_CASE("hung links during open do not prevent verification of the others") {
  require_simulation("it injects link faults");
  const Simulation simulation = make_simulation();
  for (int to = 1; to < 8; ++to) simulation.hang(0, to);
  simulation.inject(LinkFault::atomics, 7, 6);
  const Findings findings = get_open_findings(
      simulation, "{groups: {g: {}}, links: [{within: g, atomics: true}]}", {.link_timeout = 1s});
  REQUIRE(findings.size() == 8);
  for (int to = 1; to < 8; ++to) {
    CHECK(findings[to - 1].code == "link.hung");
    CHECK(findings[to - 1].gpus == std::vector{0, to});
    simulation.repair(0, to);
  }
  CHECK(findings[7].gpus == std::vector{7, 6});
}

TEST_CASE("a slice's link that hangs fails the open, even after its neighbour's has dropped data") {
  require_simulation("it injects link faults");
  const Simulation simulation = make_simulation();
  simulation.drop(0, 1);
  // The second slice's link to the other GPU is enabled, and then verified after the first's.
  const auto hang_at_verification = [&, call_count = 0](const PlannedLink& link, bool is_start) mutable {
    if (is_start && link.from == 1 && link.to == 3 && ++call_count == 2) simulation.hang(0, 1);
  };
  const Findings findings = get_open_findings(simulation, "groups: {main: {count: 2, slices: 2}}",
                                              {.link_timeout = 500ms, .on_link = hang_at_verification});
  simulation.repair(0, 1);
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].code == "link.hung");
  CHECK(findings[0].gpus == std::vector{0, 1});
}

TEST_CASE("an open that times out names the link that it is blocked on") {
  require_simulation("it injects link faults");
  const Simulation simulation = make_simulation();
  simulation.inject(LinkFault::stall, 3, 1);
  const Findings findings = get_open_findings(simulation, four_linked_gpus, {.timeout = 2s});
  simulation.repair(3, 1);
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].code == "open.timeout");
  CHECK(findings[0].gpus == std::vector{3, 1});
  CHECK(contains_text(findings[0].message, "the link from main.3 (GPU 3) to main.1 (GPU 1)"));
  const Topology reopened = open_topology(simulation, "groups: {main: {count: 1}}");
  CHECK(wait_until([&] { return reopened.device("main.0").settings().cache == Cache::none; }));
}

TEST_CASE("an optional link that drops data is staged through the host, with a warning") {
  require_simulation("it injects link faults");
  const Simulation simulation = make_simulation();
  simulation.drop(0, 1);
  const Topology node = open_topology(simulation, "groups: {main: {count: 2}}");
  const Group group = node.group("main");
  REQUIRE(node.findings().size() == 1);
  CHECK(node.findings()[0].severity == Severity::warning);
  CHECK(node.route(group[0], group[1]) == Route::host);
  CHECK(node.route(group[1], group[0]) == Route::nvlink);

  Buffer<int> source = group[0].stream().allocate<int>(100);
  Buffer<int> target = group[1].stream().allocate<int>(100);
  group[0].stream().fill(source, 5);
  group[0].stream().copy(source, target).wait();
  CHECK(download(group[1].stream(), target) == std::vector(100, 5));
}

TEST_CASE("every example machine opens with all GPUs, and copies data between every pair") {
  require_simulation("it needs many GPUs");
  const Topology node = open_topology(make_simulation(GENERATE("8xh100-nvswitch", "8xv100-cube-mesh",
                                                               "4xa100-bridged-pairs", "2xl4-no-peer")),
                                      "groups: {main: {}}");
  CHECK(node.findings().empty());
  for (const Device& from : node.devices()) {
    for (const Device& to : node.devices()) {
      Buffer<std::size_t> source = from.stream().allocate<std::size_t>(3);
      Buffer<std::size_t> target = to.stream().allocate<std::size_t>(3);
      from.stream().fill(source, from.index() + 1);
      from.stream().copy(source, target).wait();
      REQUIRE(download(to.stream(), target)[2] == from.index() + 1);
    }
  }
}

TEST_CASE("modelled bandwidth follows a link's kind, width and faults") {
  require_simulation("it has a modelled clock");
  const Simulation simulation = make_simulation("4xa100-bridged-pairs");
  const Topology node = open_topology(simulation, "groups: {main: {devices: [0-3]}}");
  const Group group = node.group("main");
  const auto get_gigabytes_per_second = [&](const std::optional<Device>& from,
                                            const std::optional<Device>& to) {
    return std::lround(node.copy_bandwidth(from, to) / 1e9);
  };
  CHECK(get_gigabytes_per_second(group[0], group[1]) == 258);
  CHECK(get_gigabytes_per_second(group[0], group[2]) == 28);
  CHECK(get_gigabytes_per_second(std::nullopt, group[0]) == 28);
  CHECK(get_gigabytes_per_second(group[0], group[0]) == 1400);
  simulation.slow(0, 1);
  CHECK(get_gigabytes_per_second(group[0], group[1]) == 26);
  CHECK(get_gigabytes_per_second(group[1], group[0]) == 258);
}

TEST_CASE("a link that hangs later blocks only its stream, and close still returns") {
  require_simulation("it injects link faults");
  const Simulation simulation = make_simulation();
  Topology node = open_topology(simulation, "groups: {main: {count: 2}}");
  const Group group = node.group("main");
  const Pool pool = group[1].pool();
  simulation.hang(0, 1);
  const Future hung_copy =
      group[0].stream().copy(group[0].stream().allocate<int>(1), group[1].stream().allocate<int>(1));
  group[0].stream().flush();
  CHECK_NOTHROW(group[1].stream().self_test());
  CHECK(node.close(20ms) == errc::timed_out);
  CHECK(wait_for_result(hung_copy) == errc::closed);
  simulation.repair(0, 1);
  CHECK(wait_until([&] { return pool.stats().reserved == 0; }));
}

TEST_CASE("a lost GPU, a failed plan and another machine's plan do not open") {
  require_simulation("it injects a device loss");
  const Simulation simulation = make_simulation();
  simulation.lose(2);
  CHECK(get_open_findings(simulation, four_linked_gpus).at(0).code == "open.lost");
  CHECK(get_open_findings(simulation, "groups: {main: {count: 2}}").empty());
  CHECK_FALSE(get_open_findings(simulation, "groups: {main: {count: 9}}").empty());
  CHECK_THROWS_AS(simulation.instance().open(
                      plan(parse_config("groups: {main: {}}"), load_machine("config/machines/1xh100.yaml"))),
                  Rejected);
  CHECK(catch_error([&] { simulation.drop(0, 8); }).code() == errc::invalid_argument);
}

TEST_CASE("open simulates a machine file only on request, and reports a finding") {
  require_simulation("it names a machine file");
  const Topology node = open("docs/examples/saxpy.yaml", {.machine = "config/machines/1xh100.yaml"});
  CHECK(node.simulated());
  CHECK(node.findings().at(0).code == "open.simulated");
  if (Instance::discover().physical_devices().empty())
    CHECK_THROWS_AS(open("docs/examples/saxpy.yaml"), Rejected);
}
