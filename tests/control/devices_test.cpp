#include "../conformance/node.hpp"
#include "hal/host/simulated_node.hpp"

#include <gantry/coroutine.hpp>
#include <gantry/cuda.hpp>
#include <gantry/text.hpp>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_future.hpp>

#include <algorithm>

namespace {

/// Options for the functions that discover the machine themselves.
OpenOptions get_open_options() {
  if (!is_gpu_backend()) return {.machine = "config/machines/4xa100-bridged-pairs.yaml"};
  require_gpu("this is the CUDA run");
  return {};
}

}  // namespace

TEST_CASE("all GPUs open in one line, with peer access where it is supported", "[open]") {
  const Topology node = open_all(get_open_options());
  const Group group = node.group("main");
  const Machine& machine = node.plan().machine;
  REQUIRE(std::cmp_equal(group.size(), std::ranges::count_if(machine.gpus, &PhysicalDevice::visible)));
  for (const Device& from : group) {
    CHECK(std::cmp_equal(*from.gpu(), from.index()));
    CHECK(from.info().model == machine.gpus[from.index()].model);
    CHECK(from.stream().device() == from);
    for (const Device& to : group) {
      if (from == to) continue;
      CHECK((node.route(from, to) != Route::host) ==
            *machine.connection(from.index(), to.index()).peer_access);
    }
  }
}

TEST_CASE("a list opens in its order, by any kind of name", "[open]") {
  require_simulation("it needs four GPUs");
  const Machine machine = load_machine(get_open_options().machine);
  const Topology node = open_devices(
      {3, "CUDA:1", boost::to_upper_copy(machine.gpus[2].uuid), *machine.gpus[0].pci}, get_open_options());
  std::vector<int> ordinals;
  for (const Device& member : node.group("main")) ordinals.push_back(*member.gpu());
  CHECK(ordinals == std::vector{3, 1, 2, 0});

  CHECK(contains_text(catch_error([] { open_devices({"cuda:4"}, get_open_options()); }).what(),
                      "cuda:0, cuda:1, cuda:2, cuda:3, cpu"));
  CHECK(catch_error([] { open_devices({}, get_open_options()); }).code() == errc::invalid_argument);
  for (const std::vector<GpuId>& list : {std::vector<GpuId>{4}, {-1}, {0, "cuda:0"}, {"cpu", "CPU"}})
    CHECK_THROWS_AS(open_devices(list, get_open_options()), Rejected);
}

TEST_CASE("the CPU opens on any machine, and supports the device queries", "[cpu]") {
  const Topology node = open_devices({"CPU"});
  const Device cpu = node.device("cpu");
  CHECK(cpu.info().kind == DeviceKind::cpu);
  CHECK(cpu.info().compute == Version{});
  CHECK_FALSE(cpu.gpu());
  CHECK(cpu.memory().free > 0);
  CHECK(cpu.memory().free < cpu.memory().total);
  CHECK_NOTHROW(cpu.prepare_thread());
  CHECK_NOTHROW(cpu.stream().self_test());
  for (const auto& call : std::vector<std::function<void()>>{
           [&] { cpu.cuda(); }, [&] { cpu.require_compute({5}); }, [&] { cpu.load_module_image("ptx"); },
           [&] { cpu.configure({.cache = Cache::prefer_l1}); }})
    CHECK(catch_error(call).code() == errc::unsupported);
}

TEST_CASE("a kernel that throws on the CPU causes a device loss that names the CPU", "[cpu]") {
  hal::host::SimulatedNode node(Machine{});
  node.execute(hal::host::no_gpu, [] { throw std::domain_error("no"); });
  CHECK(std::string(catch_error([&] { node.check(hal::host::no_gpu); }).what()) == "the cpu device is lost");
}

TEST_CASE("the CPU and a GPU run dependent work in one topology", "[cpu]") {
  const Topology node = open_devices({"cpu", 0}, get_open_options());
  const Stream cpu = node.device("CPU").stream();
  const Stream gpu = node.device("CUDA:0").stream();
  Buffer<Word> on_host = cpu.allocate<Word>(1000);
  Buffer<Word> on_device = gpu.allocate<Word>(1000);
  for (int round = 0; round < 3; ++round) {
    gpu.after(cpu.launch(kernels::increment(), cover(1000), on_host, 1000));
    gpu.copy(on_host, on_device);
    cpu.after(gpu.launch(kernels::increment(), cover(1000), on_device, 1000));
    cpu.copy(on_device, on_host);
  }
  CHECK((download(cpu, on_host) == std::vector<Word>(1000, 6)));
}

TEST_CASE("a device is found by its own name, its ordinal, its PCI address or its UUID", "[names]") {
  const Topology node = open_node(2);
  const Device first = node.device("main.0");
  const DeviceInfo info = first.info();
  const std::string ordinal = std::to_string(*first.gpu());
  for (const std::string& name : {"cuda:" + ordinal, "CUDA:" + ordinal, "Cuda:" + ordinal, info.uuid,
                                  to_string(*info.pci), boost::to_upper_copy(to_string(*info.pci))})
    CHECK(node.device(name) == first);
  for (const char* name : {"cpu", "cuda:99", "cuda:", "cuda", "gpu0", ""})
    CHECK(contains_text(catch_error([&] { node.device(name); }).what(),
                        "it has main.0 (cuda:" + ordinal + "), main.1"));
}

TEST_CASE("a device reports its info, and require_compute checks its compute capability", "[info]") {
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  const DeviceInfo info = gpu.info();
  CHECK(info.kind == (is_gpu_backend() ? DeviceKind::cuda : DeviceKind::simulated));
  CHECK(info.compute == node.plan().machine.gpus[*gpu.gpu()].compute);
  CHECK(wait_for_result(gpu.stream().launch(kernels::noop(), {1, info.max_threads, info.max_shared})) ==
        error_code{});
  CHECK_THROWS_AS(gpu.stream().launch(kernels::noop(), {1, 1, info.max_shared + 1}), Error);

  CHECK_NOTHROW(gpu.require_compute(info.compute));
  const Error error = catch_error([&] { gpu.require_compute({info.compute.major, info.compute.minor + 1}); });
  CHECK(error.code() == errc::unsupported);
  CHECK(contains_text(error.what(), "has compute capability " + to_string(info.compute)));
  if (!is_gpu_backend()) CHECK(catch_error([&] { gpu.cuda(); }).code() == errc::unsupported);
}

TEST_CASE("slices have the size that was planned", "[info]") {
  const std::string config = "groups: {main: {count: 1, slices: 4}}";
  const Topology node = is_gpu_backend() ? open_node(4) : open_topology(make_simulation(), config);
  for (std::size_t index = 0; index < 4; ++index)
    CHECK(node.devices()[index].multiprocessors() == node.plan().devices[index].multiprocessors);
  if (!is_gpu_backend()) CHECK(node.devices()[0].multiprocessors() == 32);
}

TEST_CASE("settings change at run time, atomically", "[settings]") {
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  const ContextSettings before = gpu.settings();
  gpu.configure({Cache::prefer_shared, Schedule::yield, {{Limit::stack, 2001}, {Limit::shared_bank, 4}}});
  const ContextSettings changed = gpu.settings();
  CHECK(changed.cache == Cache::prefer_shared);
  CHECK(changed.schedule == Schedule::yield);
  CHECK(changed.limits.at(Limit::stack) == 2016);

  const Error error = catch_error([&] { gpu.configure({Cache::prefer_l1, {}, {{Limit::shared_bank, 8}}}); });
  CHECK(error.code() == errc::unsupported);
  CHECK(contains_text(error.what(), "limits.shared_bank"));
  if (gpu.info().compute >= Version{9})
    CHECK(catch_error([&] { gpu.configure({.limits = {{Limit::sync_depth, 4}}}); }).code() ==
          errc::unsupported);
  CHECK(gpu.settings() == changed);
  gpu.configure({before.cache, before.schedule, {{Limit::stack, before.limits.at(Limit::stack)}}});
}

TEST_CASE("members copy to each other, run concurrently and are waited for together", "[group]") {
  namespace asio = boost::asio;
  const Topology node = open_node(2);
  const Group group = node.group("main");
  std::array<Buffer<Word>, 2> values;
  group.for_each(
      [&](const Device& member) { values.at(member.index()) = member.stream().allocate<Word>(1); });
  group[1].stream().after(group[0].stream().fill(values[0], 5));
  group[1].stream().copy(values[0], values[1]);
  group.done().wait();

  asio::io_context context;
  const auto increment = [&](Device member) -> asio::awaitable<void> {
    member.stream().launch(kernels::increment(), {1, 1}, values.at(member.index()), 1);
    co_await group.done().async_wait(asio::use_awaitable);
  };
  auto completed = asio::co_spawn(context, async_for_each(group, increment), asio::use_future);
  context.run();
  completed.get();
  for (const Device& member : group) CHECK(download(member.stream(), values.at(member.index()))[0] == 6);
}

TEST_CASE("a topology moves and is not copied, and its destruction releases everything", "[owner]") {
  static_assert(!std::is_copy_constructible_v<Topology> && !std::is_copy_assignable_v<Topology>);
  Topology first = open_node();
  const Device gpu = first.device("main.0");
  gpu.stream().allocate<Word>(1000);
  Topology second = std::move(first);
  CHECK(second.device("main.0") == gpu);
  CHECK(gpu.pool().stats().reserved > 0);
  second = open_node();
  CHECK(gpu.pool().stats().reserved == 0);
  CHECK(catch_error([&] { gpu.info(); }).code() == errc::closed);
}
