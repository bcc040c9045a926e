// `gpu.cuda()`, modules and launch modes on several GPUs, through the fake driver.
#include "kernels/builtin.hpp"
#include "topologies.hpp"

#include <gantry/cuda.hpp>
#include <gantry/gantry.hpp>

#include <catch2/generators/catch_generators.hpp>

namespace {

Topology open_group(const Node& node, const std::string& group = "devices: [0, 1]") {
  return open_topology(node, "groups: {g: {" + group + "}}");
}

/// Launches `fill` with `shape`, and returns whether it set a byte.
bool can_fill(const Device& device, const Kernel<kernels::Fill>& fill, const LaunchShape& shape) {
  HostBuffer<std::byte> cell = device.allocate_pinned<std::byte>(1);
  device.stream()
      .launch(fill, shape, touching(kernels::Fill{cell.data(), 1, {std::byte{7}}}, {writes(cell)}))
      .wait();
  return cell.read()[0] == std::byte{7};
}

}  // namespace

TEST_CASE("scopes nest, and making the current GPU current changes nothing", "[current]") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_group(node);
  const Cuda first = topology.device("cuda:0").cuda();
  const Cuda second = topology.device("cuda:1").cuda();
  {
    const CurrentScope outer = first.use();
    {
      const CurrentScope inner = second.use();
      CHECK(second.is_current());
      CHECK_FALSE(first.is_current());
    }
    CHECK(first.is_current());
    second.make_current();
  }
  CHECK(fake_driver::get_current_context() == nullptr);

  topology.device("cuda:1").prepare_thread();
  CHECK(second.is_current());
  node->injected_errors["cuCtxSetCurrent"] = CUDA_ERROR_UNKNOWN;
  CHECK(catch_error([&] { second.make_current(); }).code() == error_code{});
  CHECK(catch_error([&] { first.make_current(); }).code() == errc::driver);
  node->injected_errors.clear();
}

TEST_CASE("a pair's attributes have a direction", "[peer-attributes]") {
  Machine machine = load_bridged_pairs_machine();
  machine.connection(0, 1).atomics = true;
  machine.connection(1, 0).atomics = false;
  machine.connection(0, 2).peer_access = machine.connection(2, 0).peer_access = false;
  const Node node(machine);
  const Topology topology = open_group(node, "devices: [0, 1, 2]");
  const Group group = topology.group("g");
  const PeerProperties properties = group[0].cuda().peer_properties(group[1]);
  CHECK((properties.access && properties.native_atomics && properties.performance_rank == 0));
  CHECK_FALSE(group[1].cuda().peer_properties(group[0]).native_atomics);
  CHECK_FALSE(group[0].cuda().peer_properties(group[2]).access);
  CHECK(group[0].cuda().peer_attribute(group[2], CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK) == 1);
  CHECK(catch_error([&] { group[0].cuda().peer_attribute(group[1], 0); }).code() == errc::unsupported);
  CHECK(catch_error([&] { group[0].cuda().peer_properties(group[0]); }).code() == errc::invalid_argument);
}

TEST_CASE("control reaches the device's own GPU only", "[driver-pools][graph-memory][flushes][properties]") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_group(node);
  const Cuda other = topology.device("cuda:0").cuda();
  const Cuda cuda = topology.device("cuda:1").cuda();
  CHECK(cuda.driver_version() == Version{13, 2});
  CHECK(cuda.max_linear_texture({ChannelFormat::Kind::floating, 16, 2}) == 10 * CU_AD_FORMAT_HALF + 2);
  CHECK(cuda.max_linear_texture({ChannelFormat::Kind::signed_integer, 8, 4}) ==
        10 * CU_AD_FORMAT_SIGNED_INT8 + 4);
  for (const ChannelFormat format : {ChannelFormat{.bits = 8}, {.bits = 64}, {.channels = 3}})
    CHECK(catch_error([&] { cuda.max_linear_texture(format); }).code() == errc::invalid_argument);

  cuda.set_current_pool(cuda.pool());
  CHECK(cuda.current_pool() == cuda.pool());
  CHECK(other.current_pool() == other.default_pool());
  CHECK(catch_error([&] { cuda.set_current_pool(other.pool()); }).code() == errc::driver);

  node->gpus[1].graph_memory = {{CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, 1},
                                {CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, 2},
                                {CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, 3},
                                {CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, 4}};
  const auto get_counters = [&] {
    const GraphMemory now = cuda.graph_memory();
    return std::vector{now.used, now.used_peak, now.reserved, now.reserved_peak};
  };
  CHECK(get_counters() == std::vector<std::uint64_t>{1, 2, 3, 4});
  CHECK(catch_error([&] { cuda.reset_graph_peak(GraphCounter::used); }).code() == errc::invalid_argument);
  cuda.reset_graph_peaks();
  cuda.trim_graph_memory();
  CHECK(get_counters() == std::vector<std::uint64_t>{1, 0, 1, 0});

  cuda.reset_persisting_l2();
  CHECK(node->gpus[1].l2_reset_count == 1);
  CHECK(catch_error([&] { cuda.flush_rdma_writes(RdmaScope::owner); }).code() == errc::unsupported);
  node->attributes[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS] = 1;
  cuda.flush_rdma_writes(RdmaScope::all_devices);
  CHECK(node->gpus[1].rdma_flushes == std::vector{CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES});
  cuda.synchronize();
  CHECK(node->count_calls("cuCtxSynchronize_v2") == 1);
  CHECK(fake_driver::get_current_context() == nullptr);
}

TEST_CASE("a group's module is read once, and its kernel loaded on every GPU before any launch",
          "[modules]") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_group(node);
  const std::size_t read_count = node->count_calls("cuLibraryLoadData");
  const std::size_t load_count = node->count_calls("cuFuncLoad");
  const auto fill = topology.group("g").load_module_image("ptx").kernel<kernels::Fill>("gantry_fill");
  CHECK(node->count_calls("cuLibraryLoadData") == read_count + 1);
  CHECK(node->count_calls("cuFuncLoad") == load_count + 2);
  for (const Device& member : topology.group("g")) {
    CHECK(node->gpus[*member.gpu()].module_count == 1);
    CHECK(can_fill(member, fill, {1, 1}));
  }
  CHECK(node->count_calls("cuFuncLoad") == load_count + 2);
}

TEST_CASE("a module's kernel runs on any GPU of its topology, and in no other topology", "[modules]") {
  const Node node(load_bridged_pairs_machine());
  Topology owner = open_group(node);
  const auto fill = owner.device("cuda:0").load_module_image("ptx").kernel<kernels::Fill>("gantry_fill");
  CHECK(can_fill(owner.device("cuda:1"), fill, {1, 1}));
  if (GENERATE(false, true)) {
    const Topology moved = std::move(owner);
  }

  const Topology other = open_group(node, "devices: [0]");
  const Device gpu = other.device("cuda:0");
  CHECK(catch_error([&] { can_fill(gpu, fill, {1, 1}); }).code() == errc::invalid_argument);
  CHECK(catch_error([&] { gpu.shape_for(fill, 1); }).code() == errc::invalid_argument);
  CHECK(catch_error([&] { gpu.resident_blocks(fill, 32); }).code() == errc::invalid_argument);
  CHECK(can_fill(gpu, gpu.load_module_image("ptx").kernel<kernels::Fill>("gantry_fill"), {1, 1}));
}

TEST_CASE("cooperative and cluster launches fit their slice, and never join a batch", "[launch-modes]") {
  const Node node(load_machine("config/machines/1xh100.yaml"));
  const Topology topology = open_group(node, "slices: 4");
  const Device slice = topology.device("g.3");
  const auto fill = slice.load_module_image("ptx").kernel<kernels::Fill>("gantry_fill");
  const int max_blocks = 2 * slice.multiprocessors();
  CHECK(can_fill(slice, fill, cooperative({max_blocks, 1024})));
  CHECK(can_fill(slice, fill, clustered({8, 32}, 2)));
  CHECK(node->launch_attributes ==
        std::vector{CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION});
  for (const LaunchShape& shape :
       {cooperative({max_blocks + 1, 1024}), clustered({8, 32}, 4), cooperative(clustered({22, 32}, 2))})
    CHECK(catch_error([&] { can_fill(slice, fill, shape); }).code() == errc::invalid_argument);

  CommandBuffer list;
  for (int step = 0; step < 8; ++step) list.launch(fill, cooperative({1, 1}), kernels::Fill{});
  for (int round = 0; round < 8; ++round) slice.stream().submit(list).wait();
  CHECK(node->count_calls("cuLaunchKernelEx") == 2 + 64);
}

TEST_CASE("a context is destroyed only when no other Gantry object uses it", "[destroy]") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_group(node, "devices: [0, 1], slices: 2");
  const Device gpu = topology.device("cuda:1");
  Buffer<int> on_other_gpu = topology.device("cuda:0").stream().allocate<int>(1);
  Buffer<int> on_slice = topology.device("g.3").stream().allocate<int>(1);
  HostBuffer<int> pinned = gpu.allocate_pinned<int>(1);
  topology.group("g").load_module_image("ptx").kernel<kernels::Fill>("gantry_fill");

  CHECK(catch_error([&] { gpu.run([&] { gpu.cuda().destroy_context(); }).wait(); }).code() ==
        errc::would_deadlock);
  {
    const Topology second = open_group(node, "devices: [1]");
    CHECK(catch_error([&] { gpu.cuda().destroy_context(); }).code() == errc::busy);
  }
  CHECK_NOTHROW(gpu.stream().fill(pinned, 1).wait());
  CHECK(node->count_calls("cuDevicePrimaryCtxReset") == 0);

  gpu.cuda().destroy_context();
  CHECK(node->count_calls("cuDevicePrimaryCtxReset") == 1);
  CHECK(node->gpus[1].retain_count == 0);
  CHECK(node->gpus[0].retain_count == 1);
  CHECK(catch_error([&] { pinned.read(); }).code() == errc::closed);
  CHECK(catch_error([&] { gpu.stream().fill(on_slice, 0); }).code() == errc::closed);
  CHECK(catch_error([&] { gpu.cuda().attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT); }).code() ==
        errc::closed);
}

TEST_CASE("a context is destroyed after a fault, with work and buffers left in it", "[destroy]") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_group(node, "devices: [0, 1], streams: 2");
  const Device gpu = topology.device("cuda:1");
  Buffer<int> buffer = gpu.stream().allocate<int>(1);
  HostBuffer<int> pinned = gpu.allocate_pinned<int>(1);
  gpu.done().wait();
  const Future blocked = gpu.stream(1).after(topology.timeline().at(1));
  node->gpus[1].fault_state = FaultState::faults_at_next_kernel;
  const Future faulty = gpu.stream().fill(buffer, 1);
  if (GENERATE(false, true)) CHECK(wait_for_result(faulty) == errc::illegal_address);

  node->injected_errors["cuDevicePrimaryCtxRetain"] = CUDA_ERROR_ILLEGAL_ADDRESS;
  gpu.cuda().destroy_context(30s);
  node->injected_errors.clear();
  CHECK(node->count_calls("cuDevicePrimaryCtxReset") == 1);
  CHECK(node->gpus[1].retain_count == 0);
  for (const Future& future : {faulty, blocked}) CHECK((future.ready() && wait_for_result(future)));
  CHECK(catch_error([&] { pinned.read(); }).code() == errc::closed);

  const Topology reopened = open_group(node);
  buffer.reset();
  CHECK_NOTHROW(reopened.device("cuda:1").stream().allocate<int>(1));
}
