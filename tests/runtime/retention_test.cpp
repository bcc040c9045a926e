// What a long-running topology must not accumulate.
#include "fixture.hpp"
#include "runtime/state.hpp"

namespace {

struct PayloadError {
  std::shared_ptr<int> payload;
};

/// Makes the next submission on `stream` throw an exception that owns `payload`, and then recovers.
Future fail_and_recover(const Stream& stream, std::shared_ptr<int> payload) {
  const auto throw_payload = [payload = std::move(payload)](auto&...) { throw PayloadError{payload}; };
  Future failed = stream.native({}, throw_payload, throw_payload);
  stream.recover();
  return failed;
}

/// Its copy in the control block of a `shared_ptr` owns `token` until the last `weak_ptr` is destroyed.
template <class T>
struct TokenAllocator : std::allocator<T> {
  explicit TokenAllocator(std::shared_ptr<int> initial_token) : token(std::move(initial_token)) {}
  template <class Other>
  TokenAllocator(const TokenAllocator<Other>& other) : token(other.token) {}

  std::shared_ptr<int> token;
};

}  // namespace

TEST_CASE_METHOD(RuntimeFixture, "a recovered failure lives as long as a future that can report it") {
  std::vector<std::shared_ptr<int>> payloads;
  std::vector<Future> futures(3);
  for (Future& future : futures)
    future = fail_and_recover(stream, payloads.emplace_back(std::make_shared<int>()));
  REQUIRE(wait_for_result(stream.done()) == error_code{});

  for (const int index : {1, 0, 2}) {
    CHECK_THROWS_AS(futures[index].wait(), PayloadError);
    futures[index] = {};
    CHECK(wait_until([&] { return payloads[index].use_count() == 1; }));
  }
}

TEST_CASE_METHOD(RuntimeFixture, "a recovered stream releases the failed step that it waited for") {
  const auto payload = std::make_shared<int>();
  stream.after(timeline.at(1).then([payload] { throw PayloadError{payload}; }));
  REQUIRE(wait_until([&] { return contains_text(stream.done().describe(), "a host step"); }));
  stream.recover();
  timeline.signal(1);
  CHECK(wait_for_result(stream.done()) == error_code{});
  CHECK(wait_until([&] { return payload.use_count() == 1; }));
}

TEST_CASE_METHOD(RuntimeFixture, "done() and dependent work keep a failure across later recoveries") {
  std::vector<Future> futures;
  other_stream.after(timeline.at(1));
  for (int round = 0; round < 3; ++round) {
    fail_stream(stream);
    futures.push_back(stream.done());
    stream.recover();
    fail_stream(stream);
    futures.push_back(other_stream.after(stream.done()));
    other_stream.recover();
    stream.recover();
    REQUIRE(wait_for_result(stream.done()) == error_code{});
  }
  timeline.signal(1);
  for (const Future& future : futures) CHECK(wait_for_result(future) == errc::driver);
}

TEST_CASE_METHOD(RuntimeFixture, "a pool erases cancelled requests behind a pending request") {
  const Buffer<char> whole_pool = stream.allocate<char>(1 << 20);
  stream.async_allocate<char>(256, {}, [](error_code, Buffer<char>) {});
  const auto [pool, cache] = device.state()->streams.front().get_pool_and_cache({});
  const TokenAllocator<detail::AllocationRequest> allocator(std::make_shared<int>());
  for (int index = 0; index < 1000; ++index) {
    const auto completion = std::make_shared<detail::TimelineState>(nullptr, "request");
    pool.enqueue(std::allocate_shared<detail::AllocationRequest>(
        allocator, detail::AllocationRequest{&cache, 256, {}, completion}));
  }
  CHECK(allocator.token.use_count() < 10);
}
