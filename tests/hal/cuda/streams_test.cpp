// Dispatch to the driver: graphs, completion markers, slices and faults.
#include "topologies.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <future>
#include <numeric>
#include <thread>

namespace {

/// Repeats one sequence of fills with new values, often enough to justify a graph. The fills are one
/// submission if `as_list`, and one submission each otherwise.
void fill_in_rounds(const Topology& topology, const Stream& stream, bool as_list = true) {
  constexpr int length = 32;
  Buffer<int> buffer = stream.allocate<int>(length);
  const Timeline gate = topology.timeline();
  for (int round = 1; round <= 8; ++round) {
    Numbers expected(length);
    std::iota(expected.begin(), expected.end(), round * 100);
    stream.after(gate.at(round));
    CommandBuffer list;
    for (int index = 0; index < length; ++index) {
      list.fill(buffer.view(index, 1), expected[index]);
      if (as_list && index + 1 < length) continue;
      stream.submit(list);
      list.clear();
    }
    gate.signal(round);
    stream.done().wait_for(test_timeout);
    REQUIRE(download(stream, buffer) == expected);
  }
}

/// Repeats `fill_in_rounds` until a graph is instantiated; on a loaded host an attempt can time out.
bool wait_for_instantiation(const Node& node, const Topology& topology, const Stream& stream,
                            bool as_list = true) {
  const std::size_t before = node->count_calls("cuGraphInstantiate");
  return wait_until([&] {
    fill_in_rounds(topology, stream, as_list);
    return node->count_calls("cuGraphInstantiate") > before;
  });
}

}  // namespace

TEST_CASE("a fault on one GPU fails its work and what depends on it, and nothing else") {
  const Node node(load_bridged_pairs_machine());
  Topology topology = open_topology(node, "groups: {g: {devices: [0, 1], streams: 2}}");
  const Device faulty = topology.device("g.0");
  const Device healthy = topology.device("g.1");
  Buffer<int> faulty_buffer = faulty.stream().allocate<int>(4);
  Buffer<int> dependent = healthy.stream(0).allocate<int>(4);
  Buffer<int> independent = healthy.stream(1).allocate<int>(4);
  when_all(faulty.done(), healthy.done()).wait_for(test_timeout);

  const Timeline gate = topology.timeline();
  faulty.stream().after(gate.at(1));
  const Future cause = faulty.stream().fill(faulty_buffer, 1);
  const Future same_gpu = faulty.stream(1).after(cause);
  healthy.stream(0).after(cause);
  const Future effect = healthy.stream(0).fill(dependent, 2);
  node->gpus[0].fault_state = GENERATE(FaultState::faults_at_next_kernel, FaultState::reported);
  gate.signal(1);

  for (const Future& future : {cause, same_gpu, effect, faulty.lost()})
    CHECK(wait_for_result(future) == errc::illegal_address);
  CHECK_THROWS_AS(faulty.stream(1).fill(faulty_buffer, 1), Error);
  CHECK(!healthy.lost().ready());
  healthy.stream(1).fill(independent, 3);
  CHECK(download(healthy.stream(1), independent) == Numbers(4, 3));
  CHECK(download(healthy.stream(1), dependent) == Numbers(4, 0));
  CHECK(!topology.close(test_timeout));
}

TEST_CASE("recurring launches become a graph, or launch directly after a driver error") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "groups: {g: {devices: [2]}}");
  const std::string failing_function =
      GENERATE("", "cuGraphExecKernelNodeSetParams", "cuGraphInstantiate", "cuGraphLaunch");
  CAPTURE(failing_function);
  node->injected_errors[failing_function] = CUDA_ERROR_INVALID_VALUE;
  REQUIRE(wait_for_instantiation(node, topology, topology.device("g.0").stream()));
  fill_in_rounds(topology, topology.device("g.0").stream());
  if (failing_function.empty()) {
    CHECK(node->count_calls("cuGraphLaunch") > 1);
    CHECK(node->count_calls("cuGraphExecKernelNodeSetParams") > 0);
  } else {
    CHECK(node->count_calls(failing_function) > 0);
  }
}

TEST_CASE("unawaited work ends in an event, and each awaited launch is one graph launch") {
  const bool is_hopper = GENERATE(true, false);
  const Node node(is_hopper ? load_nvswitch_machine() : load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "groups: {g: {devices: [0]}}");
  const Stream stream = topology.device("g.0").stream();
  Buffer<int> buffer = stream.allocate<int>(1);
  HostBuffer<int> pinned = stream.device().allocate_pinned<int>(1);
  const auto count_calls_during = [&](const std::function<void()>& work) {
    const std::size_t before = node->calls.size();
    work();
    const Node::Locked state = node.operator->();
    std::map<std::string, int> counts;
    for (std::size_t call = before; call < state->calls.size(); ++call) ++counts[state->calls[call]];
    return counts;
  };

  auto calls = count_calls_during([&] {
    for (int copy = 0; copy < 50; ++copy) stream.copy(buffer, pinned);
    stream.done().wait_for(test_timeout);
  });
  CHECK(calls["cuEventRecord"] >= 49);
  CHECK(calls["cuStreamWriteValue64"] <= 1);

  // The sleep keeps this from counting as a burst, however fast the fake driver is.
  const auto fill_and_wait_each = [&] {
    for (int value = 0; value < 30; ++value) {
      std::this_thread::sleep_for(100us);
      stream.fill(buffer, value).wait_for(test_timeout);
    }
  };
  REQUIRE(wait_until([&] {
    calls = count_calls_during(fill_and_wait_each);
    return !is_hopper || calls["cuGraphLaunch"] > 0;
  }));
  calls = count_calls_during(fill_and_wait_each);
  // Work that completes before its wait begins counts as unawaited, so some may end in events.
  CHECK(node->count_calls("cuGraphAddDependencies") == (is_hopper ? 1 : 0));
  CHECK(calls["cuGraphLaunch"] + calls["cuStreamWriteValue64"] > 0);
  CHECK(calls["cuGraphLaunch"] + calls["cuStreamWriteValue64"] + calls["cuEventRecord"] == 30);
  CHECK(download(stream, buffer) == Numbers{29});
}

TEST_CASE("a launch that the driver rejects both in a graph and directly fails only its own future") {
  const Node node(load_nvswitch_machine());
  const Topology topology = open_topology(node, "groups: {g: {devices: [0]}}");
  const Stream stream = topology.device("g.0").stream();
  Buffer<int> buffer = stream.allocate<int>(1);
  const auto fill = [&](int value) {
    std::this_thread::sleep_for(100us);
    return wait_for_result(stream.fill(buffer, value));
  };
  REQUIRE(wait_until([&] { return !fill(1) && node->count_calls("cuGraphLaunch") > 0; }));
  node->injected_errors["cuGraphLaunch"] = CUDA_ERROR_OUT_OF_MEMORY;
  node->injected_errors["cuLaunchKernel"] = CUDA_ERROR_OUT_OF_MEMORY;
  CHECK(fill(10) == errc::out_of_memory);
  node->injected_errors.clear();
  stream.recover();
  CHECK(fill(11) == error_code{});
  CHECK(download(stream, buffer) == Numbers{11});
}

TEST_CASE("graphs contain markers only on GPUs with programmatic dependent launch") {
  const bool is_hopper = GENERATE(true, false);
  const Node node(is_hopper ? load_nvswitch_machine() : load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "groups: {g: {devices: [0]}}");
  CHECK(wait_for_instantiation(node, topology, topology.device("g.0").stream(), false));
  CHECK((node->count_calls("cuGraphAddDependencies") > 0) == is_hopper);
}

TEST_CASE("no graph is instantiated while another stream of the GPU runs") {
  const Node node(load_nvswitch_machine());
  const Topology topology = open_topology(node, "groups: {g: {devices: [0, 1], slices: 2, streams: 2}}");
  const std::vector<Device> slices = topology.devices();
  const Stream other = slices[GENERATE(0, 1)].stream(1);
  other.native({}, [](Native&) {});  // Not awaited, so the next submission ends in an event.
  other.native({}, [&node](Native& native) { node->busy_streams.insert(native.stream); });
  other.flush();

  const std::size_t initial_count = node->count_calls("cuGraphInstantiate");
  fill_in_rounds(topology, slices[0].stream());
  CHECK(node->count_calls("cuGraphInstantiate") == initial_count);
  CHECK(wait_for_instantiation(node, topology, slices[2].stream()));
  node->busy_streams.clear();
  CHECK(wait_for_instantiation(node, topology, slices[0].stream()));
}

TEST_CASE("streams that instantiate graphs concurrently keep their order") {
  const Node node(load_nvswitch_machine());
  const Topology topology = open_topology(node, "groups: {g: {devices: [0], slices: 2, streams: 2}}");
  std::vector<std::future<bool>> threads;
  for (const Device& slice : topology.devices()) {
    for (const Stream& stream : slice.streams()) {
      threads.push_back(std::async(std::launch::async, [stream] {
        Buffer<int> buffer = stream.allocate<int>(1000);
        for (int index = 0; index < 1000; ++index) stream.fill(buffer.view(index), index);
        Numbers expected(1000);
        std::iota(expected.begin(), expected.end(), 0);
        return download(stream, buffer) == expected;
      }));
    }
  }
  for (std::future<bool>& thread : threads) CHECK(thread.get());
}

TEST_CASE("slices of several GPUs run graphs in their own contexts, and share their GPUs' links") {
  const Node node(load_nvswitch_machine());
  const Topology topology = open_topology(node, make_mesh_config("devices: [2, 5], slices: 2", "peer"));
  const std::vector<Device> slices = topology.devices();
  REQUIRE(slices.size() == 4);
  CHECK(node->count_calls("cuGreenCtxCreate") == 4);
  CHECK(node->access == std::set<GpuPair>{{2, 5}, {5, 2}});

  for (const Device& slice : slices) {
    CHECK(slice.multiprocessors() == 64);
    CHECK(wait_for_instantiation(node, topology, slice.stream()));
    for (const Device& other : slices) CHECK(verify_copy(slice, other));
  }
}
