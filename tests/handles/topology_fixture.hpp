#pragma once

#include "tests/hal/cuda/topologies.hpp"

/// The process records failed links by UUID, so each test needs GPUs of its own.
Machine make_uuids_unique(Machine machine);

/// A topology on the fake driver, with `settings` for its group `g`.
struct TopologyFixture {
  explicit TopologyFixture(const std::string& settings, Duration stall_timeout = test_timeout);

  Node node;
  Topology topology;
  Group group;
};

inline Error catch_future_error(const Future& future) {
  return catch_error([&] { future.wait_for(test_timeout); });
}
