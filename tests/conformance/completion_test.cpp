// A future completes no earlier than its work, and is not delayed by unrelated work.
#include "node.hpp"

#include <boost/asio/use_future.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <random>

TEST_CASE("a completion is not delayed by a long kernel that fills the GPU") {
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  const Stream stream = gpu.stream();
  const Shape full_gpu_shape = is_gpu_backend() ? Shape{8 * gpu.multiprocessors(), 1024} : Shape{1, 1};
  const int gate_index = GENERATE(1, 7, 9, 15);

  // Enough rounds for this sequence to be instantiated as one graph.
  for (int round = 0; round < (is_gpu_backend() ? 100 : 12); ++round) {
    Gate gate(gpu);
    const Timeline start = node.timeline();
    stream.after(start.at(1));
    std::vector<Future> futures;
    futures.reserve(16);
    for (int index = 0; index < 16; ++index)
      futures.push_back(index == gate_index ? gate.block(stream, full_gpu_shape)
                                            : stream.launch(kernels::noop(), {1, 1}));
    std::promise<error_code> handled;
    futures[gate_index - 1].async_wait([&](error_code error) { handled.set_value(error); });
    start.signal(1);

    auto result = handled.get_future();
    const bool is_on_time = result.wait_for(5s) == std::future_status::ready;
    const bool is_gate_closed = !futures[gate_index].ready();
    gate.open();
    CHECK(result.get() == error_code{});
    REQUIRE((is_on_time && is_gate_closed));
    futures.back().wait();
  }
}

TEST_CASE("a completion is not delayed by another stream's kernel that fills the GPU") {
  const Topology node = open_node(1, "streams: 2");
  const int first_filling_round = GENERATE(0, 50);
  const Device gpu = node.device("main.0");
  for (int round = 0; round < (is_gpu_backend() ? 60 : 4); ++round) {
    Gate own_gate(gpu);
    Gate other_gate(gpu);
    const Timeline start = node.timeline();
    gpu.stream(0).after(start.at(1));
    const Future first = own_gate.block(gpu.stream(0));
    for (int index = 1; index < 16; ++index) gpu.stream(0).launch(kernels::noop(), {1, 1});
    start.signal(1);
    gpu.stream(0).flush();
    std::this_thread::sleep_for(2ms);
    const bool fills_gpu = is_gpu_backend() && round >= first_filling_round;
    other_gate.block(gpu.stream(1), {fills_gpu ? 8 * gpu.multiprocessors() : 1, 1024});
    std::this_thread::sleep_for(2ms);
    own_gate.open();
    REQUIRE(catch_error([&] { first.wait_for(3s); }).code() == error_code{});
    other_gate.open();
    gpu.done().wait();
  }
}

TEST_CASE("a pinned copy that ends a list is not delayed by another stream's kernel that fills the GPU") {
  const Topology node = open_node(1, "streams: 2");
  const Device gpu = node.device("main.0");
  Buffer<Word> value = gpu.stream(0).allocate<Word>(1);
  HostBuffer<Word> copied = gpu.allocate_pinned<Word>(1);
  HostBuffer<int> flag = gpu.allocate_pinned<int>(1);
  Gate other_gate(gpu);
  gpu.stream(0).fill(value, 7).wait();
  CommandBuffer list;
  list.launch(kernels::wait_for_flag(), {1, 1}, flag).copy(value, copied);
  const Future done = gpu.stream(0).submit(list);
  std::this_thread::sleep_for(2ms);
  other_gate.block(gpu.stream(1), {is_gpu_backend() ? 8 * gpu.multiprocessors() : 1, 1024});
  std::this_thread::sleep_for(2ms);
  std::atomic_ref(*flag.data()) = 1;
  REQUIRE(wait_for_result(done) == error_code{});
  CHECK(copied.read()[0] == 7);
}

TEST_CASE("a handler never waits for an unrelated kernel, for any number of distinct launch sequences") {
  const Topology node = open_node(GENERATE(1, 2), "streams: 2", "validation: false");
  const Stream stream = node.devices().front().stream(0);
  Gate gate(node.devices().back().stream(1));
  for (int length = 2; length <= 128; length += is_gpu_backend() ? 1 : 42) {
    CommandBuffer list;
    for (int index = 0; index < length; ++index) list.launch(kernels::noop(), {1, 1});
    for (int repeat = 0; repeat < 30; ++repeat) stream.submit(list);
    CAPTURE(length);
    REQUIRE(stream.done().async_wait(boost::asio::use_future).wait_for(3s) == std::future_status::ready);
  }
}

TEST_CASE("a completion is never early, in a batch or out of one") {
  const int device_count = GENERATE(1, 2);
  const Topology node = open_node(device_count);
  const Stream stream = node.devices().back().stream();
  HostBuffer<Word> count = stream.device().allocate_pinned<Word>(1);
  std::minstd_rand random(1);
  Word submitted = 0;

  // The pattern of small and GPU-filling kernels varies while the batches grow.
  for (int round = 0; round < (is_gpu_backend() ? 240 : 10); ++round) {
    const int pattern = round / 5;
    std::minstd_rand shapes(pattern + 1);
    Gate gate(stream.device());
    const Timeline start = node.timeline();
    stream.after(start.at(1));
    const std::size_t gate_index = random() % 32;
    std::vector<Future> futures;
    for (std::size_t index = 0; index < 32; ++index) {
      const Shape shape =
          is_gpu_backend() && shapes() % (1 + pattern % 4) == 0 ? Shape{1000, 256} : Shape{1, 1};
      futures.push_back(index == gate_index ? gate.block(stream, shape)
                                            : stream.launch(kernels::increment(), shape, count, 1));
    }
    start.signal(1);
    for (std::size_t index = 0; index < 32; ++index) {
      CAPTURE(device_count, round, index, gate_index);
      if (index == gate_index) {
        REQUIRE(catch_error([&] { futures[index].wait_for(1ms); }).code() == errc::timed_out);
        gate.open();
      }
      futures[index].wait();
      submitted += index != gate_index;
      if (is_gpu_backend()) REQUIRE(std::atomic_ref(*count.data()).load() >= submitted);
    }
    CHECK(count.read()[0] == submitted);
  }
}
