// The effect of `open` on contexts, and its rollback on failure.
#include "hal/cuda/backend.hpp"
#include "topologies.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <future>

TEST_CASE("only selected GPUs get a context, and the caller's is neither used nor changed") {
  const Node node(load_bridged_pairs_machine());
  int caller_context = 0;  // The fake driver records any use of this context as a violation.
  CUcontext context = GENERATE(false, true) ? reinterpret_cast<CUcontext>(&caller_context) : nullptr;
  fake_driver::get_current_context() = context;

  Topology topology = open_topology(node, "groups: {g: {devices: [1, 3]}}");
  CHECK(fake_driver::get_current_context() == context);
  for (const Device& device : topology.devices()) {
    device.stream().self_test(test_timeout);
    CHECK(device.settings().cache == Cache::none);
    device.pool().trim();
    CHECK(fake_driver::get_current_context() == context);
  }
  CHECK(verify_copy(topology.device("g.0"), topology.device("g.1")));
  CHECK(!topology.close(test_timeout));
  CHECK(fake_driver::get_current_context() == context);
  for (int gpu = 0; gpu < 4; ++gpu) CHECK(node->gpus[gpu].was_retained == (gpu % 2 == 1));
  CHECK(node->list_leaks() == Strings{});
}

TEST_CASE("a GPU that another process holds exclusively is unknown") {
  const Node node(load_bridged_pairs_machine());
  node->gpus[2].is_exclusive = true;
  const Findings findings = get_open_findings(node, "groups: {g: {}}");
  CHECK(status_of(findings) == Status::unknown);
  CHECK(summarize_findings(findings, Severity::unknown) == Strings{"open.busy 2"});
}

TEST_CASE("a GPU that CUDA 13 has no code for is rejected by name, and gets no context") {
  Machine machine = load_bridged_pairs_machine();
  machine.gpus[0].compute = Version{7, 5};
  machine.gpus[1].compute = Version{7, 0};
  const Node node(machine);
  const Instance instance(hal::cuda::make_backend(node.driver(), machine));
  machine.gpus[1].compute.reset();  // Otherwise the planner rejects it.
  Findings findings;
  try {
    instance.open(plan(parse_config("groups: {g: {devices: [0, 1]}}"), machine, {}));
  } catch (const Rejected& rejected) {
    findings = rejected.findings();
  }
  REQUIRE(summarize_findings(findings, Severity::error) == Strings{"open.context 1"});
  CHECK(findings.back().message.ends_with("GPU 1 has compute capability 7.0, and Gantry needs 7.5 or later"));
  CHECK_FALSE(node->gpus[1].was_retained);
}

TEST_CASE("settings are read back, and only named ones are set") {
  const Node node(load_bridged_pairs_machine());
  const std::string config = "groups: {a: {devices: [0]}, b: {devices: [1], limits: {stack: 4100B}}}";

  SECTION("one that is rounded up is accepted") {
    const Topology topology = open_topology(node, config);
    CHECK(topology.device("b.0").settings().limits.at(Limit::stack) == 4112);
    CHECK(node->gpus[0].settings == fake_driver::Settings{});
    CHECK(node->count_calls("cuCtxSetLimit") == 1);
  }
  SECTION("one that reads back lower is rejected") {
    node->gpus[1].is_shared = true;
    node->gpus[1].max_limit = 2048;
    const Findings findings = get_open_findings(node, config);
    REQUIRE(summarize_findings(findings, Severity::error) == Strings{"open.setting 1"});
    CHECK(findings.back().message.ends_with("reads back as 2048"));
    CHECK(node->gpus[1].settings == fake_driver::Settings{});
  }
  for (const char* setter : {"cuCtxSetCacheConfig", "cuDevicePrimaryCtxSetFlags", "cuCtxSetSharedMemConfig"})
    CHECK(node->count_calls(setter) == 0);
}

TEST_CASE("open fails and leaks nothing when any driver call returns an error") {
  const char* function =
      GENERATE("cuDevicePrimaryCtxRetain", "cuLibraryLoadData", "cuFuncLoad", "cuCtxSetLimit",
               "cuGreenCtxCreate", "cuCtxFromGreenCtx", "cuStreamCreate", "cuMemPoolCreate",
               "cuMemPoolSetAttribute", "cuGreenCtxStreamCreate", "cuMemHostAlloc", "cuMemAlloc",
               "cuMemsetD8Async", "cuCtxEnablePeerAccess", "cuMemPoolSetAccess", "cuMemAllocFromPoolAsync",
               "cuMemcpyAsync", "cuMemcpyPeerAsync", "cuLaunchKernel");
  CAPTURE(function);
  const Node node(load_bridged_pairs_machine());
  node->gpus[0].is_shared = true;
  node->gpus[1].is_shared = true;
  node->injected_errors[function] = CUDA_ERROR_UNKNOWN;
  CHECK(status_of(get_open_findings(
            node, make_mesh_config("devices: [0, 1], slices: 2, limits: {stack: 2KiB}", "peer"))) ==
        Status::fail);
  CHECK(node->access.empty());
  CHECK(node->gpus[0].settings == fake_driver::Settings{});
}

TEST_CASE("a blocked driver call causes a timeout, and is rolled back when it returns") {
  const std::string blocked_function =
      GENERATE("cuDevicePrimaryCtxRetain", "cuMemPoolCreate", "cuCtxEnablePeerAccess");
  const Node node(load_bridged_pairs_machine());
  node->gpus[0].is_shared = true;
  node->gpus[1].is_shared = true;
  std::promise<void> release;
  node->before_call = [blocked_function,
                       released = release.get_future().share()](const std::string& function) {
    if (function == blocked_function) released.wait();
  };
  const Findings findings =
      get_open_findings(node, make_mesh_config("devices: [0, 1], cache: prefer_l1", "peer"), 1s);
  CHECK(summarize_findings(findings, Severity::error) ==
        Strings{blocked_function == "cuMemPoolCreate" ? "open.timeout 0" : "open.timeout 0 1"});
  release.set_value();
  REQUIRE(node.wait_for_driver_release());
  CHECK(node->access.empty());
  CHECK(node->gpus[0].settings == fake_driver::Settings{});
}
