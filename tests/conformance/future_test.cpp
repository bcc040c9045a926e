#include "node.hpp"

#include <catch2/generators/catch_generators.hpp>

TEST_CASE("host and streams signal and wait on a timeline, in any order") {
  const Topology node = open_node(2);
  const Stream first = node.device("main.0").stream();
  const Stream second = node.device("main.1").stream();
  const Timeline frame = node.timeline("frame");
  Buffer<Word> hash = first.allocate<Word>(1);
  CommandBuffer first_commands;
  CommandBuffer second_commands;
  first_commands.launch(kernels::hash_combine(), {1, 1}, hash, 1);
  second_commands.launch(kernels::hash_combine(), {1, 1}, hash, 2);

  const Future last = second.submit(second_commands, {.wait = {frame.at(2)}, .signal = {frame.at(5)}});
  first.submit(first_commands, {.wait = {frame.at(1)}, .signal = {frame.at(2)}});
  const Error timeout_error = catch_error([&] { last.wait_for(50ms); });
  CHECK(timeout_error.code() == errc::timed_out);
  CHECK(wait_until([&] {
    return contains_text(last.describe(),
                         "main.0/main.0, which waits for `frame` at 1, which nothing submitted will signal");
  }));
  CHECK(frame.value() == 0);

  frame.signal(1);
  frame.at(4).wait();
  CHECK(frame.value() == 5);
  CHECK(download(first, hash)[0] == kernels::compute_hash(kernels::compute_hash(0, 2), 3));
  CHECK(catch_error([&] { frame.signal(5); }).code() == errc::invalid_argument);
  CHECK(catch_error([&] { first.submit({}, {.signal = {TimelinePoint()}}); }).code() ==
        errc::invalid_argument);
  CHECK(last.describe() == "succeeded");
}

TEST_CASE("work that depends on failed work fails with its cause, and does not run") {
  const Topology node = open_node(2);
  const Stream first = node.device("main.0").stream();
  const Stream second = node.device("main.1").stream();
  const Timeline input = node.timeline();
  const Timeline output = node.timeline();
  Buffer<Word> count = first.allocate<Word>(1);
  const Future earlier = first.launch(kernels::increment(), {1, 1}, count, 1);

  first.after(input.at(1));
  const Future same_stream = first.launch(kernels::increment(), {1, 1}, count, 1);
  const Future other_stream = second.submit({}, {.wait = {same_stream}, .signal = {output.at(1)}});
  bool has_step_run = false;
  const Future step = other_stream.then([&] { has_step_run = true; });
  const Buffer<Word> zeroed = first.allocate<Word>(100);
  first.recover();
  const Future recovered = first.launch(kernels::increment(), {1, 1}, count, 1);
  const Future explicit_wait = first.after(same_stream);
  first.recover();

  const error_code cause = make_error_code(boost::system::errc::io_error);
  input.fail(cause);
  for (const Future& failed : {same_stream, other_stream, step, explicit_wait, Future(output.at(1)),
                               Future(output.at(9)), when_all(earlier, same_stream)}) {
    CHECK(wait_for_result(failed) == cause);
  }
  CHECK(wait_for_result(earlier) == error_code{});
  CHECK(wait_for_result(recovered) == error_code{});
  CHECK_FALSE(has_step_run);
  CHECK(download(first, count)[0] == 2);
  CHECK(download(first, zeroed) == std::vector<Word>(100));
  CHECK(catch_error([&] { output.signal(10); }).code() == cause);
}

TEST_CASE("then is a host step that GPU work can wait for") {
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  HostBuffer<Word> value = gpu.allocate_pinned<Word>(1);
  const Future doubled = gpu.stream()
                             .launch(kernels::increment(), {1, 1}, value, 1)
                             .then([&, factor = std::make_unique<Word>(20)] { value.write()[0] *= *factor; });
  gpu.stream().after(doubled);
  gpu.stream().launch(kernels::increment(), {1, 1}, value, 1).wait();
  CHECK(value.read()[0] == 21);

  const Future thrown = doubled.then([] { throw std::domain_error("test error"); });
  CHECK(wait_for_result(thrown) == errc::callable_failed);
  CHECK_THROWS_AS(thrown.wait(), std::domain_error);
  CHECK(wait_for_result(Future().then([] {})) == error_code{});
}

TEST_CASE("wait works inside a handler, even for a step of that same executor") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  std::promise<error_code> result;
  stream.done().async_wait([&](error_code) {
    result.set_value(wait_for_result(stream.after(stream.launch(kernels::noop(), {1, 1}).then([] {}))));
  });
  CHECK(result.get_future().get() == error_code{});
}

TEST_CASE("a step that blocks runs no unrelated step inside itself") {
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  const Timeline release = node.timeline();
  const Future first = gpu.run([&] { release.at(1).wait(); });
  const Future second = gpu.run([first] { first.wait(); });
  std::this_thread::sleep_for(10ms);
  release.signal(1);
  CHECK(wait_for_result(second) == error_code{});
}

TEST_CASE("a failed stream still waits for the host step that submits to it") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  stream.after(node.device("main.0").run([] { throw std::runtime_error("failed"); }));
  REQUIRE(wait_for_result(stream.done()) == errc::callable_failed);

  const Timeline start = node.timeline();
  Future step;
  bool has_overtaken = true;
  step = start.at(1).then([&] {
    stream.after(step);
    stream.recover();
    const Future later = stream.launch(kernels::noop(), {1, 1});
    std::this_thread::sleep_for(50ms);
    has_overtaken = later.ready();
  });
  start.signal(1);
  step.wait();
  CHECK(wait_for_result(stream.done()) == error_code{});
  CHECK_FALSE(has_overtaken);
}

TEST_CASE("work after recover() stays ordered after the failed work's dependencies") {
  const Topology node = open_node(1, "streams: 2");
  const std::vector<Stream> streams = node.device("main.0").streams();
  const Timeline frame = node.timeline();
  const Timeline failed = node.timeline();
  failed.fail(errc::driver);
  Gate gate(streams[1]);
  streams[0].after(failed.at(1));
  streams[0].submit({}, {.wait = {streams[1].done(), frame.at(1)}, .signal = {frame.at(2)}});
  streams[0].recover();
  CHECK(catch_error([&] { streams[0].done().wait_for(10ms); }).code() == errc::timed_out);
  gate.open();
  CHECK(wait_for_result(streams[0].done()) == error_code{});
}

TEST_CASE("a native callable sees earlier downloads, and cannot wait for itself") {
  const Topology node = open_node(1, "", "", {.stall_timeout = 1ms});
  const Stream stream = node.device("main.0").stream();
  Buffer<int> value = stream.allocate<int>(1);
  int downloaded = 0;
  for (int round = 1; round < 20; ++round) {
    const auto compare = [&downloaded, round](auto&...) { return downloaded - round; };
    stream.fill(value, round);
    stream.copy(value, borrow(&downloaded, 1));
    stream.native({reads(borrow(&downloaded, 1))}, compare, compare);
  }
  CHECK(wait_for_result(stream.done()) == error_code{});
  const auto flush = [&](auto&...) { stream.flush(); };
  CHECK(wait_for_result(stream.native({}, flush, flush)) == errc::would_deadlock);
}

TEST_CASE("when_all waits for all, and deep nesting does not overflow the stack") {
  const Topology node = open_node(1, "", GENERATE("validation: false", "validation: true"));
  const Timeline early = node.timeline();
  const Timeline late = node.timeline();
  Future all = late.at(1);
  for (int index = 0; index < 30'000; ++index) all = when_all(all, early.at(1));
  early.fail(errc::driver);
  CHECK_FALSE(all.ready());
  late.signal(1);
  CHECK(wait_for_result(all) == errc::driver);
  CHECK(when_all(std::vector<Future>{}).ready());
}

TEST_CASE("a wait on a destroyed timeline fails") {
  const Topology node = open_node();
  std::promise<error_code> result;
  node.timeline().at(1).async_wait([&](error_code error) { result.set_value(error); });
  CHECK(result.get_future().get() == errc::closed);
}

TEST_CASE("a native callable runs in stream order at every submission, and can fail its future") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  HostBuffer<Word> hash = stream.device().allocate_pinned<Word>(1);
  Word* data = hash.data();
  CommandBuffer list;
  list.launch(kernels::hash_combine(), {1, 1}, hash, 1)
      .native(
          {writes(hash)}, [data](Native& native) { kernels::launch_hash_combine(native.stream, data, 5); },
          [data, value = std::make_unique<Word>(5)] { *data = kernels::compute_hash(*data, *value); });
  Word expected = 0;
  for (int round = 0; round < 50; ++round) {
    stream.submit(list);
    expected = kernels::compute_hash(kernels::compute_hash(expected, 2), 5);
  }
  stream.done().wait();
  CHECK(hash.read()[0] == expected);

  const Future failed = stream.native({}, [](Native&) { return 13; }, [] { return 13; });
  CHECK(contains_text(catch_error([&] { failed.wait(); }).what(), "status 13"));
  stream.recover();
  const auto throw_error = [](auto&...) { throw std::domain_error("test error"); };
  CHECK_THROWS_AS(stream.native({}, throw_error, throw_error).wait(), std::domain_error);
  CHECK(catch_error([&] { stream.native({}, [](Native&) {}); }).code() ==
        (is_gpu_backend() ? error_code{} : errc::unsupported));
}

TEST_CASE("a native callable that blocks delays no earlier completion") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  std::promise<void> handled;
  const auto block = [earlier = handled.get_future().share()](auto&...) {
    return earlier.wait_for(10s) == std::future_status::ready ? 0 : 1;
  };
  Gate gate(stream);
  stream.done().async_wait([&](error_code) { handled.set_value(); });
  const Future blocked = stream.native({}, block, block);
  std::this_thread::sleep_for(10ms);
  gate.open();
  CHECK(wait_for_result(blocked) == error_code{});
}

TEST_CASE("when_all completes on the first device among its futures") {
  const Topology node = open_node(2);
  const Device gpu = node.device("main.1");
  std::thread::id executor_thread;
  gpu.run([&] { executor_thread = std::this_thread::get_id(); }).wait();
  std::promise<std::thread::id> handler_thread;
  when_all(Future().then([] {}), gpu.stream().done(), node.device("main.0").stream().done())
      .async_wait([&](error_code) { handler_thread.set_value(std::this_thread::get_id()); });
  CHECK(handler_thread.get_future().get() == executor_thread);
}
