#pragma once

#include "tests/test_helpers.hpp"

#include <gantry/gantry.hpp>

#include <catch2/catch_test_macros.hpp>

using namespace gantry;
using namespace std::chrono_literals;

/// An open topology on a simulation of one of the example machines.
struct SimulatedTopology {
  explicit SimulatedTopology(const std::string& config, const std::string& machine = "8xh100-nvswitch")
      : simulation(load_machine("config/machines/" + machine + ".yaml")),
        node(simulation.instance().open(plan(parse_config(config), simulation.instance().machine(), {}))),
        gpus(node.devices()) {}

  Simulation simulation;
  Topology node;
  std::vector<Device> gpus;
};
