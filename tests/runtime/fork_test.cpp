// A child process inherits a topology without its threads.
#include "fixture.hpp"

#include <sys/wait.h>
#include <unistd.h>

namespace {

struct ForkFixture : RuntimeFixture {
  ForkFixture() {
    // A thread that allocates during `fork` can leave a sanitizer's allocator locked in the child.
    stream.fill(buffer, 1).wait();
    for (const Device& each : gpus) each.run([] {}).wait();
    std::this_thread::sleep_for(50ms);
  }

  /// Returns whether `predicate` is true in a child process, and that process exits within 20 s.
  static bool test_in_child(const std::function<bool()>& predicate) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit([&]() noexcept { return predicate(); }() ? 0 : 1);
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
  }

  Buffer<int> buffer = stream.allocate<int>(1);
  Future pending = other_stream.after(timeline.at(1));
};

}  // namespace

TEST_CASE_METHOD(ForkFixture, "calls on an inherited topology fail as closed") {
  const std::map<std::string, std::function<void()>> calls{
      {"fill", [&] { stream.fill(buffer, 2); }},
      {"allocate", [&] { stream.allocate<int>(1); }},
      {"async_allocate", [&] { stream.async_allocate<int>(1, {}, [](error_code, Buffer<int>) {}); }},
      {"wait", [&] { pending.wait(); }},
      {"async_wait", [&] { pending.async_wait([](error_code) {}); }},
      {"then", [&] { pending.then([] {}); }},
      {"run", [&] { device.run([] {}); }},
      {"signal", [&] { timeline.signal(1); }},
      {"trim", [&] { device.pool().trim(); }},
      {"memory", [&] { device.memory(); }}};
  for (const auto& call : calls) {
    CAPTURE(call.first);
    CHECK(test_in_child([&] {
      const Error error = catch_error(call.second);
      return error.code() == errc::closed && contains_text(error, "fork()");
    }));
  }
  CHECK(test_in_child([&] { return pending.ready() && wait_for_result(pending) == errc::closed; }));
  timeline.signal(1);
  CHECK(wait_for_result(pending) == error_code{});
}

TEST_CASE("a child process can destroy an inherited topology") {
  std::optional<ForkFixture> fixture(std::in_place);
  CHECK(ForkFixture::test_in_child([&] {
    fixture->buffer.free();
    const error_code error = fixture->node.close();
    fixture.reset();
    return error == errc::closed;
  }));
  CHECK(wait_for_result(fixture->stream.fill(fixture->buffer, 2)) == error_code{});
}
