#include "simulated.hpp"

TEST_CASE("each probe detects only its kind of fault, and only on the faulty GPU") {
  const auto [simulation, node, gpus] =
      SimulatedTopology("groups: {g: {count: 3, pools: {main: {}, tiny: {limit: 2KiB}}}}");
  simulation.inject(GpuFault::memory, 1);
  simulation.inject(GpuFault::compute, 2);
  for (int gpu = 0; gpu < 3; ++gpu) {
    for (const char* pool : {"main", "tiny"})
      CHECK((catch_error([&] { test_memory(gpus[gpu], pool); }).code() == errc::driver) == (gpu == 1));
    CHECK((catch_error([&] { test_arithmetic(gpus[gpu]); }).code() == errc::driver) == (gpu == 2));
  }
  const Buffer<char> whole_pool = gpus[0].stream().allocate<char>(2048, {.pool = "tiny"});
  CHECK(catch_error([&] { test_memory(gpus[0], "tiny"); }).code() == errc::out_of_memory);
}

TEST_CASE("an idle PCIe link reports a low generation, and only a faulty one does so under load") {
  const auto [simulation, node, gpus] = SimulatedTopology("{groups: {g: {count: 2}}, links: []}");
  simulation.inject(GpuFault::pcie, 1);
  CHECK(read_gpu(gpus[0]).pcie_gen == 1);
  CHECK(read_gpu_under_load(gpus[0]).pcie_gen == 5);
  CHECK(read_gpu_under_load(gpus[1]).pcie_gen == 1);
}

TEST_CASE("copy_bandwidth throws if the link drops data") {
  const auto [simulation, node, gpus] = SimulatedTopology("groups: {g: {count: 2}}");
  CHECK(node.copy_bandwidth(gpus[0], gpus[1]) > 300e9);
  simulation.drop(0, 1);
  CHECK(catch_error([&] { node.copy_bandwidth(gpus[0], gpus[1]); }).code() == errc::driver);
}

TEST_CASE("time in which the process is suspended does not count toward link_timeout") {
  const Simulation simulation(load_machine("config/machines/8xh100-nvswitch.yaml"));
  simulation.inject(LinkFault::hang, 0, 1);
  constexpr std::chrono::seconds link_timeout{1};
  int step_count = 0;
  // The first step enables access, and each later one waits briefly for the transfer.
  const auto on_link = [&](const PlannedLink&, bool is_starting) {
    if (is_starting) return;
    if (++step_count == 2) std::this_thread::sleep_for(link_timeout);
    if (step_count == 3) simulation.repair(0, 1);
  };
  const Config config =
      parse_config("{groups: {g: {devices: [0, 1]}}, links: [{from: g.0, to: g.1, one_way: true}]}");
  const Instance instance = simulation.instance();
  CHECK(instance.open(plan(config, instance.machine()), {.link_timeout = link_timeout, .on_link = on_link})
            .findings()
            .empty());
  CHECK(step_count > 3);
}
