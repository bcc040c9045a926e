// `preload`, and the diagnosis of a wait that lazy loading blocks.
#include "kernels/builtin.hpp"
#include "topologies.hpp"

#include <catch2/matchers/catch_matchers_string.hpp>

#include <future>

using Catch::Matchers::ContainsSubstring;

namespace {

/// A kernel that the application has registered with its CUDA runtime, and that no context has loaded.
class UnloadedKernel {
 public:
  explicit UnloadedKernel(const Node& node) : node_(node) {
    CUkernel handle = nullptr;
    node->create(&library_, {fake_driver::Kind::library});
    node->create(&handle, {fake_driver::Kind::kernel, -1, library_, "gantry_fill"});
    kernel.code.entry = handle;
  }
  UnloadedKernel(const UnloadedKernel&) = delete;
  UnloadedKernel& operator=(const UnloadedKernel&) = delete;
  ~UnloadedKernel() { node_.driver()->cuLibraryUnload(library_); }

  Kernel<kernels::Fill> kernel;

 private:
  const Node& node_;
  CUlibrary library_ = nullptr;
};

struct CountedHandle {
  explicit CountedHandle(Native&) { ++instance_count; }
  static inline std::atomic<int> instance_count = 0;
};

}  // namespace

TEST_CASE("after preload, a first launch loads nothing on any member") {
  const Node node(load_bridged_pairs_machine());
  const UnloadedKernel fill(node);
  const Topology topology = open_topology(node, "groups: {g: {devices: [0, 1]}}");
  const std::size_t load_count = node->count_calls("cuFuncLoad");
  topology.group("g").preload(fill.kernel);
  CHECK(node->count_calls("cuFuncLoad") == load_count + 2);
  for (const Device& member : topology.group("g"))
    member.stream().launch(fill.kernel, {1, 1}, kernels::Fill{}).wait();
  CHECK(node->count_calls("cuFuncLoad") == load_count + 2);
}

TEST_CASE("preload creates a handle on every stream, and callables reuse it") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "groups: {g: {devices: [0, 1], streams: 3}}");
  CountedHandle::instance_count = 0;
  topology.group("g").preload<CountedHandle>();
  CHECK(CountedHandle::instance_count == 6);
  topology.device("g.1").stream(2).native({}, [](Native& native) { native.handle<CountedHandle>(); }).wait();
  CHECK(CountedHandle::instance_count == 6);
}

TEST_CASE("a timeout names lazy loading while another thread loads a kernel") {
  const Node node(load_bridged_pairs_machine());
  const UnloadedKernel fill(node);
  const Topology topology = open_topology(node, "groups: {g: {devices: [0], streams: 2}}");
  const Device gpu = topology.device("g.0");
  gpu.stream(1).native({}, [](Native&) {});  // Not awaited, so the next submission ends in an event.
  const Future running =
      gpu.stream(1).native({}, [&node](Native& native) { node->busy_streams.insert(native.stream); });
  gpu.stream(1).flush();
  const auto describe_timeout = [&]() -> std::string {
    return catch_error([&] { running.wait_for(1ms); }).what();
  };
  CHECK_THAT(describe_timeout(), ContainsSubstring("is running") && !ContainsSubstring("preload"));

  std::promise<void> load_started;
  std::promise<void> load_released;
  node->before_call = [&](const std::string& function) {
    if (function != "cuFuncLoad") return;
    load_started.set_value();
    load_released.get_future().wait();
  };
  auto launch = std::async(std::launch::async,
                           [&] { gpu.stream(0).launch(fill.kernel, {1, 1}, kernels::Fill{}).wait(); });
  load_started.get_future().wait();
  CHECK_THAT(describe_timeout(),
             ContainsSubstring("lazily loading a kernel") && ContainsSubstring("preload"));
  load_released.set_value();
  launch.get();
  node->before_call = nullptr;
  node->busy_streams.clear();
}
