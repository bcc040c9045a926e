// Peer access that `open` enables and verifies, and copies over it.
#include "topologies.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>

TEST_CASE("a link enables context and pool access, then is verified in each direction for each pool") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(
      node, make_mesh_config(
                "devices: [0, 1], limits: {stack: 2KiB}, pools: {main: {limit: 1GiB}, side: {limit: 1GiB}}",
                "nvlink"));
  const Node::Locked state = node.operator->();
  CHECK(state->access == std::set<GpuPair>{{0, 1}, {1, 0}});
  CHECK(state->count_calls("cuMemPoolCreate") == 4);
  CHECK(state->count_calls("cuCtxSetLimit") == 2);

  int pool_count = 0;
  for (const auto& [handle, object] : state->objects) {
    if (object.kind != fake_driver::Kind::pool) continue;
    ++pool_count;
    CHECK(object.enabled_peers == std::set{1 - object.gpu});
    std::set<TransferMethod> methods;
    for (const fake_driver::PeerTransfer& transfer : state->peer_transfers) {
      if (transfer.pool == handle) methods.insert(transfer.method);
    }
    CHECK(methods ==
          std::set{TransferMethod::peer_copy, TransferMethod::kernel_write, TransferMethod::kernel_read});
  }
  CHECK(pool_count == 4);

  REQUIRE(!state->peer_transfers.empty());
  const auto since_first_verification =
      std::span(state->calls).subspan(state->peer_transfers.front().call_index);
  for (const char* change : {"cuCtxEnablePeerAccess", "cuMemPoolSetAccess", "cuCtxSetLimit"})
    CHECK(std::ranges::count(since_first_verification, change) == 0);
}

TEST_CASE("a one-way link enables access in one direction") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology =
      open_topology(node, "{groups: {g: {devices: [0, 1]}}, links: [{from: g.1, to: g.0, one_way: true}]}");
  CHECK(node->access == std::set<GpuPair>{{1, 0}});
  CHECK(get_pool_access_pairs(node) == std::set<GpuPair>{{1, 0}});
  CHECK(verify_copy(topology.device("g.0"), topology.device("g.1")));
  CHECK(verify_copy(topology.device("g.1"), topology.device("g.0")));
}

TEST_CASE("linked GPUs copy as peers, and others through the host") {
  const std::size_t count = GENERATE(1, 1000, 300'001);
  const Node node(load_bridged_pairs_machine());
  const Topology topology =
      open_topology(node, "{groups: {g: {devices: [0-2]}}, links: [{from: g.0, to: g.1}]}");
  node->peer_transfers.clear();

  CHECK(verify_copy(topology.device("g.0"), topology.device("g.2"), count));
  CHECK(node->peer_transfers.empty());

  CHECK(verify_copy(topology.device("g.0"), topology.device("g.1"), count));
  const auto peer_transfers = node->peer_transfers;
  REQUIRE(peer_transfers.size() == 1);
  CHECK(peer_transfers[0].method == TransferMethod::peer_copy);
  CHECK(peer_transfers[0].pair == GpuPair{0, 1});
}

TEST_CASE("rows and pieces reach another GPU, linked or not") {
  const Node node(GENERATE(false, true) ? load_bridged_pairs_machine()
                                        : load_machine("config/machines/2xl4-no-peer.yaml"));
  const Topology topology = open_topology(node, "groups: {g: {devices: [0, 1]}}");
  const Stream local = topology.device("g.0").stream();
  const Stream remote = topology.device("g.1").stream();
  Buffer<int> source = local.allocate<int>(4);
  Buffer<int> target = remote.allocate<int>(10);
  local.copy(Numbers{1, 2, 3, 4}, source);
  local.copy(source, target.rows(0, 2, 2, 3));
  std::vector<Piece<int>> pieces(4);
  for (std::size_t index = 0; index < 4; ++index)
    pieces[index] = {source.view(index, 1), target.view(9 - index, 1)};
  local.copy(pieces).wait_for(test_timeout);
  CHECK(download(remote, target) == Numbers{1, 2, 0, 3, 4, 0, 4, 3, 2, 1});
}

TEST_CASE("every pair of eight GPUs is linked") {
  const Node node(load_nvswitch_machine());
  const Topology topology = open_topology(node, make_mesh_config("", "nvlink"));
  CHECK(node->access.size() == 56);
  CHECK(get_pool_access_pairs(node).size() == 56);
  CHECK(verify_copy(topology.device("g.7"), topology.device("g.2")));
}

TEST_CASE("a GPU with no peer mapping left") {
  const Node node(load_bridged_pairs_machine());
  for (int gpu = 0; gpu < 3; ++gpu)
    node->gpus[gpu].is_shared = true;  // Otherwise the last release would reset the context anyway.
  node->gpus[2].external_peer_count = 7;
  const std::string group = "devices: [0-2], cache: prefer_l1, schedule: blocking, limits: {stack: 4KiB}";
  const Strings expected_findings{"link.refused 1 2", "link.refused 2 1"};

  SECTION("fails a required link, and everything is rolled back") {
    CHECK(summarize_findings(get_open_findings(node, make_mesh_config(group, "peer")), Severity::error) ==
          expected_findings);
    CHECK(node->count_calls("cuCtxDisablePeerAccess") == 4);
    CHECK(node->access.empty());
    CHECK(node->count_calls("cuCtxSetLimit") == 6);
    for (int gpu = 0; gpu < 3; ++gpu) CHECK(node->gpus[gpu].settings == fake_driver::Settings{});
    CHECK(node->list_leaks() == Strings{});
  }
  SECTION("routes an optional link through the host") {
    const Topology topology = open_topology(node, make_mesh_config(group, "any"));
    const std::vector<Device> devices = topology.devices();
    CHECK(summarize_findings(topology.findings(), Severity::warning) == expected_findings);
    CHECK(topology.route(devices[1], devices[2]) == Route::host);
    CHECK(topology.route(devices[0], devices[2]) == Route::pcie);
    CHECK(verify_copy(devices[1], devices[2]));
  }
}

TEST_CASE("access that was already enabled is never disabled") {
  const Node node(load_bridged_pairs_machine());
  node->gpus[0].is_shared = true;
  node->gpus[1].is_shared = true;
  node->external_access = {{0, 1}};

  SECTION("by closing") {
    CHECK(!open_topology(node, make_mesh_config("devices: [0, 1]", "peer")).close(test_timeout));
  }
  SECTION("by a rollback") {
    node->dropped_writes = {{0, 1}};
    get_open_findings(node, make_mesh_config("devices: [0, 1]", "peer"));
    CHECK(node->count_calls("cuCtxDisablePeerAccess") == 1);
    CHECK(node->access.empty());
  }
  SECTION("by falling back") {
    node->dropped_writes = {{0, 1}};
    const Topology topology = open_topology(node, make_mesh_config("devices: [0, 1]", "any"));
    CHECK(node->count_calls("cuCtxDisablePeerAccess") == 0);
    CHECK(get_pool_access_pairs(node) == std::set<GpuPair>{{1, 0}});
  }
}

TEST_CASE("a link that corrupts data fails verification, which names the pair") {
  const Node node(load_bridged_pairs_machine());
  const bool drops_writes = GENERATE(true, false);
  (drops_writes ? node->dropped_writes : node->corrupt_kernel_reads).emplace(3, 1);

  SECTION("a required link is an error") {
    const Findings findings = get_open_findings(node, make_mesh_config("devices: [1-3]", "peer"));
    REQUIRE(summarize_findings(findings, Severity::error) == Strings{"link.corrupt 3 1"});
    const std::string& message = findings.back().message;
    CAPTURE(message);
    CHECK(message.find("from g.2 (GPU 3) to g.0 (GPU 1)") != std::string::npos);
    CHECK(message.ends_with(drops_writes ? "by a copy, a kernel's write" : "by a kernel's read"));
  }
  SECTION("an optional link goes through the host") {
    const Topology topology = open_topology(node, make_mesh_config("devices: [1-3]", "any"));
    CHECK(summarize_findings(topology.findings(), Severity::warning) == Strings{"link.corrupt 3 1"});
    CHECK(!node->access.contains({3, 1}));
    CHECK(!get_pool_access_pairs(node).contains({3, 1}));
    CHECK(verify_copy(topology.device("g.2"), topology.device("g.0")));
  }
}

TEST_CASE("a link whose copies write correctly but read corrupt data fails verification") {
  const Node node(load_bridged_pairs_machine());
  node->corrupt_copy_reads = {{0, 1}};
  CHECK(summarize_findings(get_open_findings(node, make_mesh_config("devices: [0, 1]", "peer")),
                           Severity::error) == Strings{"link.corrupt 0 1"});
}

TEST_CASE("a driver error during a link's fallback fails open, and the other links are rolled back") {
  const Node node(load_bridged_pairs_machine());
  for (int gpu = 0; gpu < 3; ++gpu) node->gpus[gpu].is_shared = true;
  node->dropped_writes = {{0, 1}};
  node->injected_errors["cuCtxDisablePeerAccess"] = CUDA_ERROR_UNKNOWN;
  node->before_call = [&](const std::string& function) {
    if (node->count_calls(function) > 0) node->injected_errors.erase(function);  // Only the first call fails.
  };
  CHECK(status_of(get_open_findings(node, make_mesh_config("devices: [0-2]", "any"))) == Status::fail);
  node->access.erase({0, 1});
  CHECK(node->access.empty());
}

TEST_CASE("enabling access that silently corrupts an earlier link is detected") {
  int enable_count = 0;
  GpuPair first;
  const Node node(load_bridged_pairs_machine());
  node->on_pool_access_enabled = [&](GpuPair pair) {
    if (++enable_count == 1) first = pair;
    if (enable_count == 12) node->dropped_writes.insert(first);
  };
  const Strings errors =
      summarize_findings(get_open_findings(node, make_mesh_config("", "peer")), Severity::error);
  CHECK(enable_count == 12);
  CHECK(errors ==
        Strings{"link.corrupt " + std::to_string(first.first) + " " + std::to_string(first.second)});
}

TEST_CASE("atomics are verified only where the config requires them") {
  const Node node(load_bridged_pairs_machine());
  node->dropped_atomics = {{1, 0}};
  CHECK(open_topology(node, make_mesh_config("devices: [0, 1]", "nvlink")).findings().empty());
  const Findings findings =
      get_open_findings(node, make_mesh_config("devices: [0, 1]", "nvlink, atomics: true"));
  REQUIRE(summarize_findings(findings, Severity::error) == Strings{"link.corrupt 1 0"});
  CHECK(findings.back().message.ends_with("by an atomic operation"));
}
