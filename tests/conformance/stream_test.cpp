#include "node.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

using kernels::compute_hash;

TEST_CASE("every setting is applied and read back") {
  const Topology node = open_node(
      1, R"(streams: {bulk: {count: 2, priority: low}, plain: 1, urgent: {count: 1, priority: high}},
      pools: {main: {limit: 1GiB, reserve: 64MiB}, scratch: {limit: 2MiB, keep: 1MiB}}, pinned: 8MiB, cache: prefer_l1, schedule: yield,
      limits: {stack: 3001B, malloc_heap: 16MiB, printf_fifo: 2MiB, persisting_l2: 4MiB, l2_fetch: 32B, pending_launches: 4096})");
  const Device gpu = node.device("main.0");
  const ContextSettings settings = gpu.settings();
  CHECK(settings.cache == Cache::prefer_l1);
  CHECK(settings.schedule == Schedule::yield);
  CHECK(settings.limits.at(Limit::stack) == 3008);
  CHECK(settings.limits.at(Limit::malloc_heap) == 16 << 20);
  CHECK(settings.limits.at(Limit::printf_fifo) >= 2 << 20);
  CHECK(settings.limits.at(Limit::persisting_l2) >= 4 << 20);
  CHECK(settings.limits.at(Limit::l2_fetch) == 32);
  CHECK(settings.limits.at(Limit::pending_launches) == 4096);

  REQUIRE(gpu.streams().size() == 4);
  CHECK(gpu.stream("bulk", 1).priority() == Priority::low);
  CHECK(gpu.stream("plain").priority() == Priority::normal);
  CHECK(gpu.stream("urgent").priority() == Priority::high);
  CHECK(gpu.stream("bulk", 1).name() == "main.0/bulk.1");
  CHECK(gpu.pool().stats().limit == 1 << 30);
  CHECK(gpu.pool().stats().reserved >= 64 << 20);
  CHECK(gpu.pool("scratch").stats().keep == 1 << 20);
  CHECK(gpu.pinned_pool().stats().limit == 8 << 20);
  for (const Stream& stream : gpu.streams()) CHECK_NOTHROW(stream.self_test());

  CHECK(contains_text(catch_error([&] { gpu.stream("bulk", 2); }).what(), "2 of bulk"));
  CHECK(contains_text(catch_error([&] { gpu.pool("other"); }).what(), "main, scratch"));
  CHECK(contains_text(catch_error([&] { node.group("mian"); }).what(), "it has main"));
}

TEST_CASE("a kernel runs over its whole grid, on a copy of its arguments") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  Buffer<Word> values = stream.allocate<Word>(1000);
  Buffer<Word> hash = stream.allocate<Word>(1);
  Gate gate(stream);
  stream.launch(kernels::increment(), cover(999), values, 999);
  kernels::IndirectArguments indirect{hash.data(), 7};
  stream.launch(kernels::hash_combine_indirect(), {1, 1}, touching(indirect, {writes(hash)}));
  indirect.value = 8;
  gate.open();

  const std::vector<Word> result = download(stream, values);
  CHECK(std::ranges::count(result, 1) == 999);
  CHECK(result.back() == 0);
  CHECK(download(stream, hash)[0] == compute_hash(0, 7 + 1));
}

TEST_CASE("a __global__ function runs on a GPU and is rejected in simulation") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  Buffer<Word> value = stream.allocate<Word>(1);
  const Error error = catch_error([&] { stream.launch(kernels::global_store(), {1, 1}, value, 5); });
  CHECK(error.code() == (is_gpu_backend() ? error_code{} : errc::unsupported));
  CHECK(download(stream, value)[0] == (is_gpu_backend() ? 5 : 0));
}

TEST_CASE("an invalid launch throws at the call and submits nothing") {
  const Topology node = open_node(2, "", "links: []");
  const Stream stream = node.device("main.0").stream();
  Buffer<Word> hash = stream.allocate<Word>(1);
  Buffer<Word> unlinked = node.device("main.1").stream().allocate<Word>(1);
  Word pageable = 0;

  for (const Shape& shape :
       {Shape{0, 1}, Shape{1, 0}, Shape{-1, 1}, Shape{1, 1025}, Shape{1, {32, 32, 2}}, Shape{{1, 65536}, 1},
        Shape{std::uint64_t{1} << 32 | 1, 1}, Shape{1, 1, 1 << 20}}) {
    CHECK(catch_error([&] { stream.launch(kernels::hash_combine(), shape, hash, 1); }).code() ==
          errc::invalid_argument);
  }
  CHECK(catch_error([&] { stream.launch(kernels::hash_combine(), {1, 1}, hash, -1); }).code() ==
        errc::invalid_argument);
  CHECK(catch_error([&] {
          stream.launch(kernels::hash_combine_mixed(), {1, 1}, 1, hash, 1, 70'000);
        }).code() == errc::invalid_argument);
  CHECK(contains_text(
      catch_error([&] { stream.launch(kernels::hash_combine(), {1, 1}, borrow(&pageable, 1), 1); }).what(),
      "pageable host memory"));
  const std::string message =
      catch_error([&] { stream.launch(kernels::hash_combine(), {1, 1}, unlinked, 1); }).what();
  CHECK(contains_text(message, "main.1, to which it has no peer access"));
  CHECK(contains_text(message, "stream_test.cpp:"));

  CommandBuffer list;
  list.launch(kernels::hash_combine(), {1, 1}, hash, 1).launch(kernels::hash_combine(), {0, 1}, hash, 1);
  CHECK(catch_error([&] { stream.submit(list); }).code() == errc::invalid_argument);
  CHECK(download(stream, hash)[0] == 0);
}

TEST_CASE("many streams with slow work all finish, and can be flushed meanwhile") {
  const Topology node = open_node(1, "streams: 12");
  const Device gpu = node.device("main.0");
  Buffer<Word> counts = gpu.stream().allocate<Word>(12);
  HostBuffer<Word> copies = gpu.allocate_pinned<Word>(12);
  gpu.done().wait();
  Gate gate(gpu);
  for (const Stream& stream : gpu.streams()) gate.block(stream);
  std::this_thread::sleep_for(20ms);
  for (std::size_t index = 0; index < 12 * 10; ++index) {
    CommandBuffer list;
    list.copy(counts.view(index % 12, 1), copies.view(index % 12, 1))
        .copy(counts.view(index % 12, 1), copies.view(index % 12, 1))
        .launch(kernels::increment(), {1, 1}, counts.view(index % 12, 1), 1);
    gpu.stream(index % 12).submit(list);
  }
  gpu.stream(11).flush();
  gate.open();
  REQUIRE(wait_for_result(gpu.done()) == error_code{});
  CHECK(download(gpu.stream(), counts) == std::vector<Word>(12, 10));
}

TEST_CASE("a callable is not delayed by its stream's running kernels, however many streams are busy") {
  require_gpu("a host fallback runs only after the work before it");
  const Topology node = open_node(1, "streams: 12");
  const Device gpu = node.device("main.0");
  Gate gate(gpu);
  for (const Stream& stream : gpu.streams()) gate.block(stream);
  std::this_thread::sleep_for(20ms);
  for (int index = 0; index < 20; ++index) gpu.stream().launch(kernels::noop(), {1, 1});
  gpu.stream().native({}, [&gate](Native&) { gate.open(); });
  CHECK(wait_for_result(gpu.done()) == error_code{});
  gate.open();
  gpu.done().wait();
}

TEST_CASE("a stream waits for just the submission that it names") {
  const Topology node = open_node(2, "streams: 2");
  const Stream producer = node.device("main.0").stream(0);
  const Stream consumer =
      GENERATE(true, false) ? node.device("main.0").stream(1) : node.device("main.1").stream(0);
  const bool is_dispatched_first = GENERATE(true, false);
  Buffer<Word> input = producer.allocate<Word>(1);
  Buffer<Word> used = consumer.allocate<Word>(1);

  Gate before(producer);
  Gate after(producer.device());
  const Timeline start = node.timeline();
  if (!is_dispatched_first) producer.after(start.at(1));
  const Future produced = producer.launch(kernels::hash_combine(), {1, 1}, input, 1);
  after.block(producer);
  if (is_dispatched_first) producer.flush();
  consumer.after(produced);
  const Future consumed = consumer.launch(kernels::hash_combine_from(), {1, 1}, input, used);
  start.signal(1);

  CHECK(catch_error([&] { consumed.wait_for(5ms); }).code() == errc::timed_out);
  before.open();
  REQUIRE(wait_for_result(consumed) == error_code{});
  CHECK(produced.ready());
  after.open();
  CHECK(download(consumer, used)[0] == compute_hash(0, compute_hash(0, 2) + 1));
}

TEST_CASE("a token passes around the streams of four devices in order", "[ungated]") {
  const Topology node =
      open_node(4, "streams: 2, completion: " + std::string(GENERATE("spin", "balanced", "sleep")));
  Buffer<Word> hash = node.device("main.0").stream().allocate<Word>(1);
  Word expected = 0;
  Future last;
  std::minstd_rand random(1);
  for (Word iteration = 0; iteration < 1000; ++iteration) {
    CommandBuffer step;
    step.launch(kernels::hash_combine(), {1, 1}, hash, iteration);
    last = node.group("main")[random() % 4].stream(random() % 2).submit(step, {.wait = {last}});
    expected = compute_hash(expected, iteration + 1);
  }
  last.wait();
  CHECK(download(node.device("main.0").stream(), hash)[0] == expected);
}

TEST_CASE("submitted work starts with no further call, even while a handler is slow") {
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  std::promise<void> release;
  const Future slow_step = gpu.run([released = release.get_future()] { released.wait(); });
  HostBuffer<Word> count = gpu.allocate_pinned<Word>(1);
  const Timeline completed = node.timeline();
  for (int index = 0; index < 500; ++index) gpu.stream().launch(kernels::increment(), {1, 1}, count, 1);
  gpu.stream().submit({}, {.signal = {completed.at(1)}});

  CHECK(wait_until([&] { return completed.value() == 1; }));
  CHECK(count.read()[0] == 500);
  release.set_value();
  slow_step.wait();
}

TEST_CASE("for_each runs all members at once, and reports every error", "[group]") {
  const Topology node = open_node(4);
  const Group group = node.group("main");
  std::atomic<int> arrival_count = 0;
  std::array<std::thread::id, 4> threads;
  group.for_each([&](const Device& gpu) {
    ++arrival_count;
    gpu.stream().self_test();
    if (wait_until([&] { return arrival_count == 4; })) threads.at(gpu.index()) = std::this_thread::get_id();
  });
  CHECK(std::set(threads.begin(), threads.end()).size() == 4);
  CHECK(std::ranges::count(threads, std::this_thread::get_id()) == 0);

  const std::string message = catch_error([&] {
                                group.for_each([](const Device& gpu) {
                                  if (gpu.index() % 2 == 1) throw std::runtime_error("odd");
                                });
                              }).what();
  CHECK(message == "main.1: odd\nmain.3: odd");
  CHECK(wait_for_result(group[0].run([&] { group.for_each([&](const Device&) { ++arrival_count; }); })) ==
        error_code{});
  CHECK(arrival_count == 8);
}

TEST_CASE("a slice's kernels stay on its own multiprocessors, in batches too", "[ungated]") {
  require_gpu("the simulation has no multiprocessors");
  const Topology node = open_node(4);
  std::vector<int> slices_per_sm(256);
  for (const Device& slice : node.group("main")) {
    Buffer<int> is_sm_used = slice.stream().allocate<int>(slices_per_sm.size());
    // The rounds with small grids cause a graph to be instantiated.
    for (int round = 0; round < 100; ++round) {
      const Shape shape{round < 2 || round > 95 ? 2000 : 1, 256};
      CommandBuffer list;
      for (int index = 0; index < 8; ++index) list.launch(kernels::record_sm_id(), shape, is_sm_used);
      slice.stream().submit(list).wait();
    }
    const std::vector<int> used = download(slice.stream(), is_sm_used);
    CHECK(std::ranges::count(used, 1) == slice.multiprocessors());
    std::ranges::transform(slices_per_sm, used, slices_per_sm.begin(), std::plus{});
  }
  CHECK(std::ranges::max(slices_per_sm) == 1);
}

TEST_CASE("a full stream blocks its submitter, completes room() later, and throws on a deadlock") {
  const Topology node = open_node(1, "", "validation: false", {.stall_timeout = 100ms});
  const Stream stream = node.device("main.0").stream();
  CommandBuffer list;
  for (int index = 0; index < 1024; ++index) list.launch(kernels::noop(), {1, 1});
  const auto fill_queue = [&] {
    while (stream.room().ready()) stream.submit(list);
  };

  SECTION("behind running work") {
    Gate gate(stream);
    fill_queue();
    const Future room = stream.room();
    auto submitter = std::async(std::launch::async, [&] { stream.submit(list); });
    CHECK(submitter.wait_for(300ms) == std::future_status::timeout);
    gate.open();
    CHECK_NOTHROW(submitter.get());
    CHECK(wait_for_result(room) == error_code{});
  }
  SECTION("behind a timeline that is never signalled") {
    const Timeline unsignalled = node.timeline("frame");
    stream.after(unsignalled.at(3));
    fill_queue();
    const Error error = catch_error([&] { stream.submit(list); });
    CHECK(error.code() == errc::would_deadlock);
    CHECK(contains_text(error.what(), "`frame` at 3"));
  }
}
