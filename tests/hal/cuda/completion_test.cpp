// CPU use of waits in each completion mode.
#include "sync/timeline.hpp"
#include "topologies.hpp"

#include <gantry/simulation.hpp>

#include <catch2/generators/catch_generators.hpp>

TEST_CASE("each group's streams wait in its own completion mode") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(
      node, "groups: {a: {count: 1, completion: spin}, b: {count: 1}, c: {count: 1, completion: sleep}}");
  const auto get_mode = [&](const char* device) {
    return topology.device(device).stream().done().point().timeline->get_wait_policy().mode;
  };
  CHECK(get_mode("a.0") == Completion::spin);
  CHECK(get_mode("b.0") == Completion::balanced);
  CHECK(get_mode("c.0") == Completion::sleep);
}

TEST_CASE("the completion mode decides when a wait spins, and simulation never does") {
  const auto [name, spins_initially, spins_after_one_second] = GENERATE(table<std::string, bool, bool>(
      {{"spin", true, true}, {"balanced", true, false}, {"sleep", false, false}}));
  const bool is_simulated = GENERATE(false, true);
  const Node node(load_bridged_pairs_machine());
  const std::string config = "groups: {g: {count: 1, completion: " + name + "}}";
  const Topology topology = is_simulated
                                ? Simulation(load_bridged_pairs_machine())
                                      .instance()
                                      .open(plan(parse_config(config), load_bridged_pairs_machine(), {}))
                                : open_topology(node, config);
  const detail::Instant start{};
  const detail::Backoff backoff(topology.device("g.0").stream().done().point().timeline->get_wait_policy(),
                                {}, start);
  CHECK(backoff.should_spin(start) == (!is_simulated && spins_initially));
  CHECK(backoff.should_spin(start + 1s) == (!is_simulated && spins_after_one_second));
  CHECK_FALSE(backoff.should_spin(start + 1s, false));
}
