// Waits that must examine their dependencies: those of a handler, and those of a failed stream.
#include "fixture.hpp"
#include "sync/timeline.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <sys/resource.h>

namespace {

/// Completes with its input, and counts how often a traversal visits it.
class CountingTimeline final : public detail::TimelineState {
 public:
  explicit CountingTimeline(detail::Point input)
      : TimelineState(input.timeline->get_executor(), "counter"), input_(std::move(input)) {}

  detail::WaitReason get_wait_reason(std::uint64_t, std::size_t& cursor) const override {
    if (cursor++ > 0) return {};
    ++visit_count;
    return {input_};
  }

  mutable std::atomic<int> visit_count = 0;

 private:
  detail::Point input_;
};

std::shared_ptr<CountingTimeline> count_visits(const Future& input) {
  auto counter = std::make_shared<CountingTimeline>(input.point());
  input.point().timeline->add_waiter(
      input.point().value, [counter](const detail::FailurePtr& failure, detail::Completions& completions) {
        counter->complete(failure, completions);
      });
  return counter;
}

/// Waits until `stream` has dispatched all that precedes its wait for `input_name`.
void wait_until_blocked(const Stream& stream, std::string_view input_name) {
  REQUIRE(wait_until([&] { return contains_text(stream.done().describe(), input_name); }));
}

/// Occupies the executor of `device` until `release` is signaled, and so is pending but not stalled.
Future start_blocked_step(const Device& device, const Timeline& release) {
  return device.run([release] { wait_for_result(release.at(1)); });
}

long get_thread_sleep_count() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

}  // namespace

TEST_CASE_METHOD(RuntimeFixture, "a handler's wait runs a step that is any input of when_all") {
  const int step_index = GENERATE(0, 1, 2);
  const Future handler = device.run([&] {
    std::vector<Future> inputs(3, stream.after(timeline.at(1)));
    inputs[step_index] = device.run([&] { timeline.signal(1); });
    when_all(inputs).wait_for(20s);
  });
  CHECK(wait_for_result(handler) == error_code{});
}

TEST_CASE_METHOD(RuntimeFixture, "a handler's wait runs a step that becomes a dependency later") {
  const bool is_submitted_later = GENERATE(false, true);
  const Timeline result = node.timeline();
  const Timeline started = node.timeline();
  Future step;
  const auto submit_signal = [&] {
    stream.after(timeline.at(1));
    stream.submit({}, {.wait = {step}, .signal = {result.at(1)}});
  };
  const Future handler = device.run([&] {
    step = device.run([] {});
    if (!is_submitted_later) submit_signal();
    when_all(result.at(1), device.run([&] { started.signal(1); })).wait_for(20s);
  });
  REQUIRE(wait_for_result(started.at(1)) == error_code{});
  CHECK_FALSE(step.ready());
  if (is_submitted_later) submit_signal();
  timeline.signal(1);
  CHECK(wait_for_result(handler) == error_code{});
}

TEST_CASE_METHOD(RuntimeFixture, "a handler's wait traverses its dependencies once") {
  const bool is_chain = GENERATE(false, true);
  int run_count = 0;
  int visit_count = 0;
  const Future handler = device.run([&] {
    std::vector<Future> steps{device.run([] {})};
    const auto count_run = [&] { ++run_count; };
    while (steps.size() <= 200)
      steps.push_back(is_chain ? steps.back().then(count_run) : device.run(count_run));
    const auto counter = count_visits(is_chain ? steps.back() : when_all(steps));
    Future(counter->at(1)).wait();
    visit_count = counter->visit_count;
  });
  REQUIRE(wait_for_result(handler) == error_code{});
  CHECK(run_count == 200);
  CHECK(visit_count == 1);
}

TEST_CASE_METHOD(RuntimeFixture, "a blocked handler does not poll") {
  error_code error;
  long sleep_count = 0;
  const Future handler = device.run([&] {
    device.run([] {});
    const long initial_count = get_thread_sleep_count();
    timeline.at(1).then([] {}).wait_for(200ms, error);
    sleep_count = get_thread_sleep_count() - initial_count;
  });
  REQUIRE(wait_for_result(handler) == error_code{});
  CHECK(error == errc::timed_out);
  CHECK(sleep_count < 20);
}

TEST_CASE_METHOD(RuntimeFixture, "a failed stream does not traverse a stalled chain again for each wait") {
  const auto counter = count_visits(timeline.at(1));
  fail_stream(stream);
  Future step(counter->at(1));
  for (int index = 0; index < 200; ++index) stream.after(step = step.then([] {}));
  CHECK(wait_for_result(stream.done()) == errc::driver);
  CHECK(counter->visit_count == 1);
}

TEST_CASE_METHOD(RuntimeFixture, "a failed stream skips a wait for when_all with any stalled input") {
  const Timeline release = node.timeline();
  std::vector<Future> inputs(3, start_blocked_step(device, release));
  inputs[GENERATE(0, 1, 2)] = timeline.at(1);
  const Future all = when_all(inputs);
  CHECK(contains_text(all.describe(), "`unsignaled` at 1, which nothing submitted will signal"));
  fail_stream(stream);
  stream.after(all);
  stream.recover();
  error_code error;
  stream.done().wait_for(20s, error);
  CHECK(error == error_code{});
  release.signal(1);
}

TEST_CASE_METHOD(RuntimeFixture, "a failed stream skips a wait that stalls after it has begun") {
  const bool is_cycle = GENERATE(false, true);
  const Timeline release = node.timeline();
  other_stream.after(start_blocked_step(device, release));
  fail_stream(stream);
  stream.after(other_stream.after(timeline.at(1)));
  stream.recover();
  if (is_cycle) stream.submit({}, {.signal = {timeline.at(1)}});
  wait_until_blocked(stream, "a host step");
  release.signal(1);
  CHECK(wait_for_result(stream.done()) == error_code{});
}

TEST_CASE_METHOD(RuntimeFixture, "a failed stream keeps its wait for a failed stream that skips a stall") {
  const Stream producer = gpus[1].stream(1);
  const Timeline first_release = node.timeline();
  const Timeline second_release = node.timeline();
  producer.after(start_blocked_step(device, first_release));
  fail_stream(other_stream);
  other_stream.after(producer.after(timeline.at(1)));
  other_stream.recover();
  const Future recovered = other_stream.after({});
  fail_stream(stream);
  stream.after(other_stream.after(start_blocked_step(gpus[1], second_release)));
  stream.recover();
  wait_until_blocked(stream, "a host step");

  first_release.signal(1);
  CHECK(wait_for_result(recovered) == error_code{});
  CHECK(catch_error([&] { stream.done().wait_for(20ms); }).code() == errc::timed_out);
  second_release.signal(1);
  CHECK(wait_for_result(stream.done()) == error_code{});
}

TEST_CASE_METHOD(RuntimeFixture, "two failed streams that wait for each other both recover") {
  const Timeline start = node.timeline();
  stream.after(start.at(1));
  other_stream.after(start.at(1));
  stream.after(timeline.at(1));
  stream.recover();
  other_stream.after(stream.done());
  other_stream.recover();
  other_stream.submit({}, {.signal = {timeline.at(1)}});
  start.fail(errc::driver);
  CHECK(wait_for_result(when_all(stream.done(), other_stream.done())) == error_code{});
}
