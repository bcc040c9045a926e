// What happens when the process may start no more threads.
#include "thread_limit.hpp"

#include "fixture.hpp"

#include <future>

namespace {

/// One simulated GPU, which starts no worker and no stream thread before its first submission.
struct SingleGpuFixture : SimulatedTopology {
  SingleGpuFixture()
      : SimulatedTopology("{validation: false, groups: {main: {count: 1, pools: {main: {limit: 1MiB}}}}}") {}

  Stream stream = gpus[0].stream();
};

}  // namespace

TEST_CASE_METHOD(SingleGpuFixture,
                 "work that needs a worker fails if none can start, and the stream recovers") {
  const auto callable = [](auto&...) {};
  Buffer<int> buffer = stream.allocate<int>(1);  // Its zeroing starts the stream's own thread.
  stream.done().wait();
  {
    const ScopedThreadLimit limit;
    const Error error = catch_error([&] { stream.native({}, callable, callable).wait_for(30s); });
    CHECK(error.code() == thread_limit_code);
    CHECK(contains_text(error, "cannot start thread gantry-worker"));
    stream.recover();
    std::vector<char> destination(4 << 20);
    CHECK(wait_for_result(stream.copy(std::vector<char>(4 << 20), borrow(destination))) == thread_limit_code);
    stream.recover();
  }
  CHECK(wait_for_result(stream.native({}, callable, callable)) == error_code{});
}

TEST_CASE_METHOD(SingleGpuFixture, "a pool frees and allocates if no worker can start") {
  const ScopedThreadLimit limit;
  stream.allocate<char>(1 << 20, {.zero = false}).free();
  const Buffer<char> whole_pool = stream.allocate<char>(1 << 20, {.zero = false});
  CHECK(whole_pool.size() == 1 << 20);

  std::promise<error_code> result;
  stream.async_allocate<char>(256, {}, [&](error_code error, Buffer<char>) { result.set_value(error); });
  CHECK(result.get_future().get() == thread_limit_code);
}

TEST_CASE_METHOD(SingleGpuFixture, "a host device is lost if the thread of a stream cannot start") {
  Buffer<int> buffer = stream.allocate<int>(1, {.zero = false});
  const ScopedThreadLimit limit;
  CHECK(wait_for_result(stream.fill(buffer, 1)) == errc::device_lost);
  CHECK(node.close() == error_code{});
}

TEST_CASE_METHOD(SingleGpuFixture, "a callable closes its topology if no thread can start") {
  const Timeline timeline = node.timeline();
  std::optional<ScopedThreadLimit> limit;
  std::promise<void> started;
  std::promise<void> limited;
  const auto close_topology = [&](auto&...) {
    started.set_value();
    limited.get_future().wait();
    node.close();
  };
  stream.native({}, close_topology, close_topology);
  started.get_future().wait();
  limit.emplace();
  limited.set_value();
  CHECK(wait_for_result(timeline.at(1)) == errc::closed);
  CHECK(node.close() == error_code{});
}
