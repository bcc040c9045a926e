// Enabling and disabling peer access while a topology is open.
#include "topologies.hpp"

TEST_CASE("enable_access covers context and pool access, and disable_access reverts only its own") {
  const Node node(load_bridged_pairs_machine());
  node->gpus[0].is_shared = node->gpus[1].is_shared = true;
  node->external_access = {{1, 0}};
  const Topology topology = open_topology(node, "{groups: {g: {devices: [0, 1]}}, links: []}");
  const std::vector<Device> gpus = topology.devices();
  for (int round = 0; round < 2; ++round) {
    topology.enable_access(gpus[0], gpus[1], Ways::both, test_timeout);
    topology.enable_access(gpus[0], gpus[1], Ways::one, test_timeout);
    CHECK(node->access == std::set<GpuPair>{{0, 1}});
    CHECK(get_pool_access_pairs(node) == std::set<GpuPair>{{0, 1}, {1, 0}});
    node->peer_transfers.clear();
    CHECK(verify_copy(gpus[1], gpus[0]));
    CHECK(node->peer_transfers.size() == 1);

    topology.disable_access(gpus[0], gpus[1], Ways::both, test_timeout);
    topology.disable_access(gpus[0], gpus[1], Ways::one, test_timeout);
    CHECK(node->access.empty());
    CHECK(get_pool_access_pairs(node).empty());
    CHECK(verify_copy(gpus[1], gpus[0]));
    CHECK(node->peer_transfers.size() == 1);
  }
}

TEST_CASE("bidirectional access is enabled atomically") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "{groups: {g: {devices: [0, 1]}}, links: []}");
  const std::vector<Device> gpus = topology.devices();
  errc expected = errc::driver;
  SECTION("when the reverse direction corrupts reads") { node->corrupt_kernel_reads = {{1, 0}}; }
  SECTION("when the driver rejects the reverse direction") {
    expected = errc::too_many_peers;
    node->on_pool_access_enabled = [&](GpuPair) {
      node->injected_errors["cuCtxEnablePeerAccess"] = CUDA_ERROR_TOO_MANY_PEERS;
    };
  }
  try {
    topology.enable_access(gpus[0], gpus[1], Ways::both, test_timeout);
    FAIL("enable_access succeeded, but was expected to fail");
  } catch (const Error& error) {
    CHECK(error.code() == expected);
  }
  CHECK(!topology.has_access(gpus[0], gpus[1]));
  CHECK(node->access.empty());
  CHECK(get_pool_access_pairs(node).empty());
}

TEST_CASE("a link that a later enable_access corrupts permanently is no longer used") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology =
      open_topology(node, "{groups: {g: {devices: [0-2]}}, links: [{from: g.0, to: g.1}]}");
  const std::vector<Device> gpus = topology.devices();
  node->on_pool_access_enabled = [&](GpuPair) { node->dropped_writes = {{0, 1}}; };
  CHECK_THROWS_AS(topology.enable_access(gpus[2], gpus[1], Ways::one, test_timeout), Error);
  CHECK(!topology.has_access(gpus[2], gpus[1]));
  CHECK(topology.route(gpus[0], gpus[1]) == Route::host);
  CHECK(verify_copy(gpus[0], gpus[1]));
}

TEST_CASE("slices keep their GPUs' access until the last of their links is disabled") {
  const Node node(load_nvswitch_machine());
  const Topology topology = open_topology(node, "{groups: {g: {devices: [2, 5], slices: 2}}, links: []}");
  const std::vector<Device> slices = topology.devices();
  for (const auto& [from, to] : {GpuPair{0, 2}, {1, 2}, {1, 3}, {0, 1}})
    topology.enable_access(slices[from], slices[to], Ways::one, test_timeout);
  CHECK(topology.route(slices[0], slices[1]) == Route::local);
  topology.disable_access(slices[0], slices[2]);
  Buffer<int> remote = slices[2].stream().allocate<int>(4);
  slices[1].stream().fill(remote, 3).wait_for(test_timeout);
  CHECK(get_pool_access_pairs(node) == std::set<GpuPair>{{2, 5}});
  topology.disable_access(slices[1], slices[2]);
  CHECK(node->access == std::set<GpuPair>{{2, 5}});
  topology.disable_access(slices[1], slices[3]);
  CHECK(node->access.empty());
  CHECK(get_pool_access_pairs(node).empty());
}
