#include "node.hpp"

#include <boost/asio/post.hpp>

#include <filesystem>

TEST_CASE("closing lets running work complete, fails the rest, and runs every handler") {
  std::vector<error_code> results;
  std::optional<Topology> node = open_node(2);
  const Device gpu = node->device("main.0");
  const Stream stream = gpu.stream();
  const Timeline unsignalled = node->timeline();
  HostBuffer<Word> count = gpu.allocate_pinned<Word>(1);
  Buffer<Word> outliving_buffer = stream.allocate<Word>(1);
  Gate gate(stream);
  const Future running = stream.launch(kernels::increment(), {1, 1}, count, 1);
  stream.flush();
  stream.after(unsignalled.at(1));
  const Future blocked = stream.launch(kernels::increment(), {1, 1}, count, 1);
  for (const Future& future :
       {running, blocked, Future(unsignalled.at(1)), gpu.lost(), blocked.then([] {})}) {
    future.async_wait([&](error_code error) { results.push_back(error); });
  }

  const std::jthread opener([&] {
    std::this_thread::sleep_for(20ms);
    gate.open();
  });
  node.reset();
  CHECK(std::ranges::count(results, error_code{}) == 1);
  CHECK(std::ranges::count(results, error_code(errc::closed)) == 4);
  CHECK(wait_for_result(running) == error_code{});
  CHECK(count.read()[0] == 1);

  const std::vector<std::function<void()>> calls{[&] { stream.launch(kernels::noop(), {1, 1}); },
                                                 [&] { stream.allocate<int>(1); },
                                                 [&] { stream.flush(); },
                                                 [&] { gpu.settings(); },
                                                 [&] { gpu.get_executor(); },
                                                 [&] { gpu.allocate_pinned<int>(1); },
                                                 [&] { gpu.run([] {}).wait(); },
                                                 [&] { gpu.pool().trim(); },
                                                 [&] { unsignalled.signal(2); }};
  for (const auto& call : calls) CHECK(catch_error(call).code() == errc::closed);

  std::promise<error_code> late_result;
  blocked.async_wait([&](error_code error) { late_result.set_value(error); });
  CHECK(late_result.get_future().get() == errc::closed);
  CHECK(gpu.pool().stats().live > 0);
  outliving_buffer.reset();
  CHECK(gpu.pool().stats().reserved == 0);
}

TEST_CASE("close times out at its deadline, and frees nothing that running work uses") {
  Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  const Pool pool = stream.device().pool();
  Buffer<Word> values = stream.allocate<Word>(1000);
  stream.done().wait();  // So that the next two submissions use different marker kinds.
  Gate gate(stream);
  const Future pending_launch = stream.launch(kernels::increment(), cover(1000), values, 1000);
  stream.flush();
  values.reset();

  CHECK(node.close(20ms) == errc::timed_out);
  CHECK(wait_for_result(pending_launch) == errc::closed);
  CHECK(pool.stats().cached > 0);
  gate.open();
  CHECK(wait_until([&] { return pool.stats().cached == 0; }));
}

TEST_CASE("a topology can be destroyed inside its own handler") {
  auto node = std::make_unique<Topology>(open_node(2));
  const Future unsignalled = node->timeline().at(1);
  std::promise<error_code> after;
  unsignalled.async_wait([&](error_code error) { after.set_value(error); });
  const Future done = node->device("main.0").stream().launch(kernels::noop(), {1, 1});
  done.async_wait([owned = std::move(node)](error_code) mutable { owned.reset(); });
  CHECK(after.get_future().get() == errc::closed);
}

TEST_CASE("closing inside a handler unblocks another that waits for its executor") {
  Topology node = open_node(2);
  const Group group = node.group("main");
  std::promise<void> entered;
  std::promise<Future> queued;
  const Future closer = group[0].run([&] {
    entered.set_value();
    queued.get_future().wait();
    node.close();
  });
  entered.get_future().wait();
  const Future other = group[1].run([&] {
    const Future step = group[0].run([] {});
    queued.set_value(step);
    step.wait();
  });
  CHECK(wait_for_result(other) == errc::closed);
  CHECK(wait_for_result(closer) == error_code{});
}

TEST_CASE("a handler that posts itself indefinitely does not keep the topology open") {
  Topology node = open_node();
  const auto executor = node.device("main.0").get_executor();
  std::atomic<int> run_count = 0;
  const std::function<void()> repost = [&] {
    ++run_count;
    boost::asio::post(executor, repost);
  };
  repost();
  CHECK(node.close(1ms) == error_code{});
  CHECK(run_count > 1);
}

TEST_CASE("two topologies coexist, and another opens after them") {
  for (int round = 0; round < 2; ++round) {
    Topology first = open_node();
    const Topology second = open_node(2);
    const Stream first_stream = first.device("main.0").stream();
    const Stream second_stream = second.device("main.1").stream();
    Buffer<Word> value = first_stream.allocate<Word>(1);
    CHECK(wait_for_result(second_stream.after(first_stream.launch(kernels::increment(), {1, 1}, value, 1))) ==
          error_code{});
    CHECK(catch_error([&] { second_stream.fill(value, 0); }).code() == errc::invalid_argument);
    first.close();
    CHECK_NOTHROW(second_stream.self_test());
  }
}

namespace {

/// `trigger` makes the first device's GPU fault, while it has work pending.
void check_fault(const Topology& node, errc cause, const std::function<void(const Stream&)>& trigger) {
  const Device gpu = node.device("main.0");
  const Timeline start = node.timeline();
  const Timeline unsignalled = node.timeline();
  const Future before = gpu.stream(0).launch(kernels::noop(), {1, 1});
  before.wait();
  Buffer<char> large = gpu.stream(0).allocate<char>(8 << 20);
  gpu.stream(0).after(start.at(1));
  const Future blocked = gpu.stream(1).after(unsignalled.at(1));
  trigger(gpu.stream(0));

  std::vector<Future> pending{blocked, gpu.lost()};
  for (int index = 0; index < 500; ++index) pending.push_back(gpu.stream(0).launch(kernels::noop(), {1, 1}));
  pending.push_back(gpu.stream(0).copy(std::vector<char>(large.size()), large));
  pending.push_back(node.device("main.1").stream().after(pending.back()));
  std::promise<error_code> handled;
  pending.back().async_wait([&](error_code error) { handled.set_value(error); });
  start.signal(1);

  auto result = handled.get_future();
  REQUIRE(result.wait_for(is_gpu_backend() ? 1s : 15s) == std::future_status::ready);
  CHECK(result.get() == cause);
  for (const Future& future : pending) CHECK(wait_for_result(future) == cause);
  CHECK(wait_for_result(before) == error_code{});
  CHECK(catch_error([&] { gpu.stream(1).launch(kernels::noop(), {1, 1}); }).code() == cause);
  CHECK(catch_error([&] { gpu.stream(1).allocate<int>(1); }).code() == cause);
}

/// Repeats `length` launches until they are dispatched as a graph, then makes the middle one fault.
void check_fault_in_batch(int length, errc cause) {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  Buffer<Word> word = stream.allocate<Word>(1);
  const auto launch = [&](bool should_fault) {
    if (cause == errc::device_assert)
      return stream.launch(kernels::fail_assertion(), {1, 1}, should_fault ? 0 : 1);
    return stream.launch(kernels::global_store(), {1, 1}, touching(should_fault ? nullptr : word.data(), {}),
                         1);
  };
  for (int round = 0; round <= 10; ++round) {
    std::this_thread::sleep_for(1ms);
    const Timeline start = node.timeline();
    if (length > 1) stream.after(start.at(1));
    std::vector<Future> futures(length);
    for (int index = 0; index < length; ++index) futures[index] = launch(round == 10 && index == length / 2);
    start.signal(1);
    for (int index = length / 2; index < length; ++index)
      REQUIRE(wait_for_result(futures[index]) == (round == 10 ? error_code(cause) : error_code{}));
  }
}

}  // namespace

TEST_CASE("a lost GPU fails its futures and those that depend on them") {
  require_simulation("it injects a device loss");
  const Simulation simulation = make_simulation();
  Topology node = open_topology(simulation, "groups: {main: {count: 3, streams: 2}}");
  check_fault(node, errc::device_lost,
              [&](const Stream& stream) { stream.native({}, [](Native&) {}, [&] { simulation.lose(0); }); });
  CHECK_NOTHROW(node.device("main.2").stream().self_test());

  const Future idle = node.device("main.2").lost();
  simulation.lose(2);
  CHECK(wait_for_result(idle) == errc::device_lost);
  CHECK(node.close() == error_code{});
}

// A fault is sticky for the whole process, so each of these runs in a subprocess.
TEST_CASE("illegal address", "[.]") {
  Topology node = open_node(2, "streams: 2");
  check_fault(node, errc::illegal_address,
              [](const Stream& stream) { stream.launch(kernels::global_store(), {1, 1}, nullptr, 1); });
  CHECK(node.close() == error_code{});
}

TEST_CASE("device assert", "[.]") {
  Topology node = open_node(2, "streams: 2");
  check_fault(node, errc::device_assert,
              [](const Stream& stream) { stream.launch(kernels::fail_assertion(), {1, 1}, 0); });
  CHECK(node.close() == error_code{});
}

TEST_CASE("illegal address in a batch", "[.]") { check_fault_in_batch(16, errc::illegal_address); }
TEST_CASE("illegal address in a single-launch graph", "[.]") {
  check_fault_in_batch(1, errc::illegal_address);
}
TEST_CASE("device assert in a batch", "[.]") { check_fault_in_batch(16, errc::device_assert); }
TEST_CASE("device assert in a single-launch graph", "[.]") { check_fault_in_batch(1, errc::device_assert); }

TEST_CASE("after a GPU fault every pending future fails with the cause", "[faults]") {
  require_gpu("only a real kernel can fault");
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  for (const char* fault : {"illegal address", "device assert"}) {
    for (const char* suffix : {"", " in a batch", " in a single-launch graph"})
      CHECK(std::system(("'" + self + "' '" + fault + suffix + "'").c_str()) == 0);
  }
}

TEST_CASE("the destructor of a skipped callable's capture may wait for the stream's later work") {
  require_simulation("the capture belongs to a host fallback");
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  const Timeline start = node.timeline();
  std::promise<error_code> waited;
  stream.after(start.at(1));
  stream.native({}, [](Native&) {}, [] { return 1; });
  const auto wait_for_later = [&](void*) {
    stream.recover();
    error_code error;
    stream.submit({}).wait_for(3s, error);
    waited.set_value(error);
  };
  stream.native({}, [](Native&) {}, [guard = std::shared_ptr<void>(nullptr, wait_for_later)] {});
  start.signal(1);
  CHECK(waited.get_future().get() == error_code{});
}
