#include "node.hpp"

#include <gantry/coroutine.hpp>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/bind_allocator.hpp>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_future.hpp>
#if BOOST_VERSION >= 108600
#include <boost/asio/cancel_after.hpp>
#endif

#include <catch2/generators/catch_generators.hpp>

#include <memory_resource>

namespace asio = boost::asio;

namespace {

// The validation layer wraps handlers, so each test runs with and without it.
Topology open_with_generated_validation(int device_count = 1) {
  return open_node(device_count, "", GENERATE("validation: false", "validation: true"));
}

struct CountingResource final : std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    ++allocation_count;
    ++live;
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }
  void do_deallocate(void* data, std::size_t bytes, std::size_t alignment) override {
    --live;
    std::pmr::new_delete_resource()->deallocate(data, bytes, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::atomic<int> allocation_count = 0;
  std::atomic<int> live = 0;
};

}  // namespace

TEST_CASE("handlers run once each, in order, on the device's executor, and never inline") {
  const Topology node = open_with_generated_validation();
  const Device gpu = node.device("main.0");
  std::thread::id executor_thread;
  bool has_run = false;
  bool ran_inline = true;
  gpu.run([&] {
       executor_thread = std::this_thread::get_id();
       gpu.stream().done().async_wait([&](error_code) { has_run = true; });
       ran_inline = has_run;
     })
      .wait();

  constexpr int count = 3000;
  int in_order_count = 0;
  for (int index = 0; index < count; ++index) {
    gpu.stream()
        .launch(kernels::noop(), {1, 1})
        .async_wait([&, expected_index = std::make_unique<int>(index)](error_code error) {
          in_order_count +=
              !error && *expected_index == in_order_count && std::this_thread::get_id() == executor_thread;
        });
  }
  gpu.stream().done().then([] {}).wait();
  CHECK(in_order_count == count);
  CHECK((has_run && !ran_inline));
}

TEST_CASE(
    "a handler's associated executor runs it and has outstanding work, even if the device's is blocked") {
  const Topology node = open_with_generated_validation();
  const Device gpu = node.device("main.0");
  std::promise<void> release;
  const Future slow_step = gpu.run([released = release.get_future()] { released.wait(); });
  asio::io_context context;
  const auto strand = asio::make_strand(context);
  Gate gate(gpu.stream());
  bool in_strand = false;
  gpu.stream().done().async_wait(
      asio::bind_executor(strand, [&](error_code) { in_strand = strand.running_in_this_thread(); }));

  asio::io_context other;
  error_code timed_error;
  gpu.stream().done().async_wait_for(
      1ms, asio::bind_executor(other, [&](error_code error) { timed_error = error; }));
  other.run_for(10s);
  CHECK(timed_error == errc::timed_out);

  CHECK(context.run_for(20ms) == 0);
  CHECK_FALSE(context.stopped());
  gate.open();
  context.run();
  CHECK(in_strand);
  release.set_value();
  slow_step.wait();
}

TEST_CASE("a handler's allocator is used, and its memory is freed before the handler runs") {
  const Topology node = open_with_generated_validation();
  CountingResource resource;
  std::promise<int> live;
  node.device("main.0")
      .stream()
      .launch(kernels::noop(), {1, 1})
      .async_wait(asio::bind_allocator(std::pmr::polymorphic_allocator<std::byte>(&resource),
                                       [&](error_code) { live.set_value(resource.live); }));
  CHECK(live.get_future().get() == 0);
  CHECK(resource.allocation_count > 0);
}

TEST_CASE("cancellation completes the wait but not the work", "[group]") {
  const Topology node = open_with_generated_validation();
  const Stream stream = node.device("main.0").stream();
  asio::io_context context;
  Gate gate(stream);
  const Future blocked = stream.done();
  std::vector<error_code> results;
  const auto make_handler = [&] {
    return asio::bind_executor(context, [&](error_code error) { results.push_back(error); });
  };

  asio::cancellation_signal signal;
  blocked.async_wait(asio::bind_cancellation_slot(signal.slot(), make_handler()));
  signal.emit(GENERATE(asio::cancellation_type::terminal, asio::cancellation_type::total));
  CHECK(results.empty());
  blocked.async_wait_for(5ms, make_handler());
  context.run();
  CHECK(results == std::vector<error_code>{asio::error::operation_aborted, errc::timed_out});

  blocked.async_wait_for(Duration::max(), asio::bind_cancellation_slot(signal.slot(), make_handler()));
  gate.open();
  context.restart();
  context.run();
  signal.emit(asio::cancellation_type::terminal);
  CHECK(results.size() == 3);
  CHECK(results.back() == error_code{});
}

TEST_CASE("coroutines, tuples, timers and parallel groups work on a device's executor") {
  const Topology node = open_with_generated_validation();
  const Device gpu = node.device("main.0");
  const Timeline failing = node.timeline();
  failing.fail(errc::driver);
  std::vector<error_code> results;
  Gate gate(gpu);

  const auto coroutine = [&]() -> asio::awaitable<void> {
    const Future first = gpu.stream().launch(kernels::noop(), {1, 1});
    co_await first.async_wait();
    co_await first.async_wait(asio::use_awaitable);
    const Future failed = failing.at(1);
    results.push_back(std::get<0>(co_await failed.async_wait(asio::as_tuple(asio::deferred))));

    const Future blocked = gate.block(gpu.stream());
    asio::steady_timer timer(gpu.get_executor(), 2ms);
    const auto [order, gpu_error, timer_error] =
        co_await asio::experimental::make_parallel_group(blocked.async_wait(),
                                                         timer.async_wait(asio::deferred))
            .async_wait(asio::experimental::wait_for_one(), asio::use_awaitable);
    results.push_back(gpu_error);
#if BOOST_VERSION >= 108600
    results.back() =
        results.back() == std::get<0>(co_await blocked.async_wait(asio::cancel_after(2ms, asio::as_tuple)))
            ? results.back()
            : error_code{};
#endif
    co_await failed.async_wait();
  };
  CHECK_THROWS_AS(asio::co_spawn(gpu.get_executor(), coroutine, asio::use_future).get(),
                  boost::system::system_error);
  CHECK(results == std::vector<error_code>{errc::driver, asio::error::operation_aborted});
}

TEST_CASE("async_for_each runs a coroutine for each member, and can be cancelled", "[group]") {
  const Topology node = open_node(3);
  const Group group = node.group("main");
  const Timeline release = node.timeline();
  std::atomic<int> started_count = 0;
  const auto work = [&](Device gpu) -> asio::awaitable<void> {
    const Future done = gpu.stream().launch(kernels::noop(), {1, 1});
    co_await done.async_wait();
    const Future released = release.at(1);
    ++started_count;
    co_await released.async_wait();
  };

  asio::cancellation_signal signal;
  auto cancelled = asio::co_spawn(group[0].get_executor(), async_for_each(group, work),
                                  asio::bind_cancellation_slot(signal.slot(), asio::use_future));
  REQUIRE(wait_until([&] { return started_count == 3; }));
  group[0].run([&] { signal.emit(asio::cancellation_type::terminal); }).wait();
  CHECK_THROWS_AS(cancelled.get(), GroupError);

  release.signal(1);
  asio::co_spawn(group[0].get_executor(), async_for_each(group, work), asio::use_future).get();
  CHECK(started_count == 6);
  CHECK_NOTHROW(group.done().async_wait(asio::use_future).get());
}

TEST_CASE("a handler's exception goes to the error handler, and later handlers still run") {
  const Topology node = open_with_generated_validation();
  std::promise<void> reported;
  node.on_error([&](const std::exception_ptr& error) { reported.set_exception(error); });
  const Future done = node.device("main.0").stream().launch(kernels::noop(), {1, 1});
  done.async_wait([](error_code) { throw std::domain_error("test error"); });
  CHECK_NOTHROW(done.then([] {}).wait());
  CHECK_THROWS_AS(reported.get_future().get(), std::domain_error);
}

TEST_CASE("a handler that throws after closing does not terminate the process") {
  Topology node = open_with_generated_validation();
  const Future done = node.device("main.0").stream().launch(kernels::noop(), {1, 1});
  done.wait();
  node.close();
  auto thrown = std::make_shared<int>();
  const std::weak_ptr handled = thrown;
  struct TokenException {
    std::shared_ptr<int> token;  ///< Released when the exception has been handled.
  };
  const auto make_throwing_handler = [](std::shared_ptr<int> owner) {
    return [token = std::move(owner)](error_code) mutable { throw TokenException{std::move(token)}; };
  };
  done.async_wait(make_throwing_handler(thrown));
  node.async_close(1s, make_throwing_handler(std::move(thrown)));
  CHECK(wait_until([&] { return handled.expired(); }));
}

TEST_CASE("async_allocate is FIFO, can be cancelled, and rejects a size above the pool limit") {
  const Topology node = open_node(1, "pools: {main: {limit: 1MiB}}");
  const Stream stream = node.device("main.0").stream();
  asio::io_context context;
  Buffer<char> large_buffer = stream.allocate<char>(768 << 10);
  stream.fill(large_buffer, 1);
  std::vector<std::pair<error_code, Buffer<char>>> results;
  const auto make_handler = [&] {
    return asio::bind_executor(context, [&](error_code error, Buffer<char> buffer) {
      results.emplace_back(error, std::move(buffer));
    });
  };

  asio::cancellation_signal signal;
  stream.async_allocate<char>((1 << 20) + 1, {}, make_handler());
  stream.async_allocate<char>(1 << 20, {}, asio::bind_cancellation_slot(signal.slot(), make_handler()));
  stream.async_allocate<char>(1 << 10, {}, make_handler());
  stream.async_allocate<char>(768 << 10, {.tag = "last"}, make_handler());
  const auto run_until = [&](std::size_t count) {
    while (results.size() < count && context.run_one_for(10s) > 0) {
    }
    context.run_for(30ms);
    REQUIRE(results.size() == count);
  };
  run_until(1);
  CHECK(results[0].first == errc::out_of_memory);

  signal.emit(asio::cancellation_type::total);
  run_until(3);
  CHECK(results[1].first == asio::error::operation_aborted);
  CHECK(results[2].second.size() == 1 << 10);

  large_buffer.reset();
  run_until(4);
  CHECK(download(stream, results[3].second) == std::vector<char>(768 << 10));
  CHECK(stream.device().pool().stats().tags[0].tag == "last");
}

TEST_CASE("async_allocate fails when the device is lost") {
  require_simulation("it injects a device loss");
  const Simulation simulation = make_simulation();
  const Topology node = open_topology(simulation, "groups: {main: {count: 1, pools: {main: {limit: 1MiB}}}}");
  const Stream stream = node.device("main.0").stream();
  const Buffer<char> whole_pool = stream.allocate<char>(1 << 20);
  auto waiting = stream.async_allocate<char>(1, {}, asio::as_tuple(asio::use_future));
  simulation.lose(0);
  CHECK(std::get<0>(waiting.get()) == errc::device_lost);
}

TEST_CASE("async_close completes every future, and does not block") {
  Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  Gate gate(stream);
  const Future running = stream.done();
  stream.flush();
  auto waiting =
      stream.async_allocate<char>(node.device("main.0").pool().stats().limit + 1, {}, asio::use_future);
  auto closed = node.async_close(10s, asio::use_future);
  CHECK(closed.wait_for(20ms) == std::future_status::timeout);
  gate.open();
  CHECK_NOTHROW(closed.get());
  CHECK_THROWS(waiting.get());
  CHECK_NOTHROW(running.async_wait(asio::use_future).get());
}
