// The validation layer, with submissions made long before the signals that they wait for.
#include "tests/topology/simulated.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <algorithm>
#include <atomic>
#include <future>
#include <random>
#include <set>

namespace {

constexpr std::size_t stream_count = 4;

struct ValidationFixture : SimulatedTopology {
  ValidationFixture()
      : SimulatedTopology("groups: {main: {count: 1, streams: 4}}"), streams(gpus[0].streams()) {}

  std::vector<Stream> streams;
  Timeline start = node.timeline();
};

/// A reference model of cycle detection, recomputed from scratch for each submission.
class CycleModel {
 public:
  /// The signals and the earlier submissions that a point joins.
  struct Dependencies {
    std::set<std::size_t> signals;
    std::set<std::size_t> submissions;

    void merge(const Dependencies& other) {
      signals.insert(other.signals.begin(), other.signals.end());
      submissions.insert(other.submissions.begin(), other.submissions.end());
    }
  };

  /// The submission's index, or empty if it would close a cycle.
  std::optional<std::size_t> submit(std::size_t stream, Dependencies dependencies,
                                    std::optional<std::size_t> signal) {
    const std::size_t newest = submissions_.size();
    if (last_by_stream_.contains(stream)) dependencies.submissions.insert(last_by_stream_[stream]);
    submissions_.push_back({stream, std::move(dependencies), signal});
    if (std::set<std::size_t> visited; depends_on(newest, newest, visited)) {
      submissions_.pop_back();
      return std::nullopt;
    }
    return last_by_stream_[stream] = newest;
  }
  void signal_from_host(std::size_t signal) { host_signals_.insert(signal); }

 private:
  struct Submission {
    std::size_t stream;
    Dependencies dependencies;
    std::optional<std::size_t> signal;
  };

  std::optional<std::size_t> find_signaler(std::size_t signal) const {
    std::optional<std::size_t> first;
    for (std::size_t index = 0; index < submissions_.size() && !host_signals_.contains(signal); ++index) {
      if (submissions_[index].signal != signal) continue;
      if (submissions_[index].stream != submissions_[first.value_or(index)].stream) return std::nullopt;
      first = first.value_or(index);
    }
    return first;
  }

  bool depends_on(std::size_t later, std::size_t target, std::set<std::size_t>& visited) const {
    std::set<std::size_t> earlier = submissions_[later].dependencies.submissions;
    for (const std::size_t signal : submissions_[later].dependencies.signals) {
      if (const auto index = find_signaler(signal)) earlier.insert(*index);
    }
    return std::ranges::any_of(earlier, [&](std::size_t index) {
      return index == target || (visited.insert(index).second && depends_on(index, target, visited));
    });
  }

  std::vector<Submission> submissions_;
  std::map<std::size_t, std::size_t> last_by_stream_;
  std::set<std::size_t> host_signals_;
};

}  // namespace

TEST_CASE("validation rejects exactly those submissions of a random sequence that close a cycle") {
  const unsigned seed = GENERATE(range(0U, 40U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto random_below = [&](std::size_t bound) { return random() % bound; };
  const ValidationFixture fixture;
  CycleModel model;
  std::vector<Timeline> signals;
  std::vector<std::pair<Future, CycleModel::Dependencies>> points;
  while (signals.size() < 40) {
    signals.push_back(fixture.node.timeline());
    points.emplace_back(signals.back().at(1), CycleModel::Dependencies{{signals.size() - 1}});
  }
  // Ignores the error if a stream has already signaled it.
  const auto signal_from_host = [&](std::size_t index) { catch_error([&] { signals[index].signal(1); }); };

  for (int step = 0; step < 250; ++step) {
    auto [future, dependencies] =
        random_below(3) == 0 ? points[random_below(points.size())] : decltype(points)::value_type();
    const std::size_t signal = random_below(signals.size());
    const auto action = random_below(10);
    if (action == 0) {
      signal_from_host(signal);
      model.signal_from_host(signal);
    } else if (action < 3) {
      const auto [other_future, other_dependencies] = points[random_below(points.size())];
      dependencies.merge(other_dependencies);
      points.emplace_back(when_all(future, other_future), dependencies);
    } else {
      const std::size_t stream = random_below(stream_count);
      SubmitOptions options{.wait = {future}};
      if (action < 7) options.signal = {signals[signal].at(1)};
      const auto submission_index =
          model.submit(stream, dependencies, action < 7 ? std::optional(signal) : std::nullopt);
      Future done;
      CAPTURE(step);
      REQUIRE(catch_error([&] { done = fixture.streams[stream].submit({}, options); }).code() ==
              (submission_index ? error_code{} : errc::would_deadlock));
      if (submission_index) points.emplace_back(done, CycleModel::Dependencies{{}, {*submission_index}});
    }
  }
  for (std::size_t index = 0; index < signals.size(); ++index) signal_from_host(index);
  CHECK(wait_for_result(fixture.gpus[0].done()) == error_code{});
}

TEST_CASE("validation tracks a ring of streams through thousands of blocked submissions") {
  constexpr std::uint64_t step_count = 3000;
  const ValidationFixture fixture;
  std::vector<Timeline> progress;
  for (const Stream& stream : fixture.streams) {
    progress.push_back(fixture.node.timeline());
    stream.after(fixture.start.at(1));
  }
  const bool is_stream_major = GENERATE(true, false);
  for (std::uint64_t iteration = 0; iteration < step_count * stream_count; ++iteration) {
    const std::size_t stream = is_stream_major ? iteration / step_count : iteration % stream_count;
    const std::uint64_t step = is_stream_major ? iteration % step_count : iteration / stream_count;
    fixture.streams[stream].submit({}, {.wait = {progress[(stream + 1) % stream_count].at(step)},
                                        .signal = {progress[stream].at(step + 1)}});
  }
  CHECK(catch_error([&] { fixture.streams[1].submit({}, {.signal = {fixture.start.at(1)}}); }).code() ==
        errc::would_deadlock);
  fixture.start.signal(1);
  CHECK(wait_for_result(fixture.gpus[0].done()) == error_code{});
}

TEST_CASE("validation detects cycles and ordering through joins that share their inputs") {
  std::atomic<int> report_count = 0;
  const ValidationFixture fixture;
  fixture.node.on_error([&](const std::exception_ptr&) { ++report_count; });
  Buffer<int> value = fixture.streams[0].allocate<int>(1);
  fixture.streams[0].after(fixture.start.at(1));
  const Future before_fill = fixture.streams[0].done();
  const Future filled = fixture.streams[0].fill(value, 1);
  const bool is_ordered = GENERATE(true, false);
  Future left = is_ordered ? filled : before_fill;
  Future right = fixture.start.at(2);
  for (int iteration = 0; iteration < 10'000; ++iteration)
    std::tie(left, right) = std::pair(when_all(left, right), when_all(right, left));

  CHECK(catch_error([&] {
          fixture.streams[1].submit({}, {.wait = {left}, .signal = {fixture.start.at(2)}});
        }).code() == errc::would_deadlock);
  fixture.streams[1].after(right);
  fixture.streams[1].native({reads(value)}, [](Native&) {}, [] {});
  fixture.start.signal(2);
  REQUIRE(wait_for_result(fixture.gpus[0].done()) == error_code{});
  CHECK(wait_until([&] { return report_count == (is_ordered ? 0 : 1); }));
  fixture.gpus[0].run([] {}).wait();
  CHECK(report_count == (is_ordered ? 0 : 1));
}

TEST_CASE("validation continues on a stream that recovers from a join with a failed input") {
  const ValidationFixture fixture;
  Buffer<int> value = fixture.streams[0].allocate<int>(1);
  std::promise<void> release;
  const Future running =
      fixture.streams[2].native({}, [](Native&) {}, [released = release.get_future()] { released.wait(); });
  const bool should_fail_first = GENERATE(true, false);
  if (should_fail_first) fixture.start.fail(errc::driver);
  fixture.streams[0].after(when_all(when_all(fixture.start.at(1), Future()), running));
  if (!should_fail_first) fixture.start.fail(errc::driver);
  fixture.streams[0].recover();

  fixture.streams[0].fill(value, 1);
  CHECK(catch_error([&] { fixture.streams[1].fill(value, 2); }).code() == errc::race);
  release.set_value();
}

TEST_CASE("validation checks work that waits for a join whose input a failure unblocked") {
  std::promise<void> completed;
  const ValidationFixture fixture;
  Buffer<int> value = fixture.streams[0].allocate<int>(1);
  fixture.streams[0].after(fixture.start.at(1));
  fixture.streams[0].recover();
  const Future joined = when_all(when_all(fixture.streams[0].done(), Future()), Future());
  fixture.streams[0].native({}, [](Native&) {}, [&] { completed.set_value(); });
  fixture.start.fail(errc::driver);
  completed.get_future().wait();  // Waiting on a `Future` would notify the layer.

  fixture.streams[1].after(joined);
  fixture.streams[2].fill(value, 1);
  CHECK(catch_error([&] { fixture.streams[1].fill(value, 2); }).code() == errc::race);
}

TEST_CASE("validation reports no race for work that a failure skips") {
  const ValidationFixture fixture;
  Buffer<int> value = fixture.streams[0].allocate<int>(1);
  fixture.start.fail(errc::driver);
  fixture.streams[0].after(fixture.start.at(1));
  const Future skipped = fixture.streams[0].fill(value, 1);
  fixture.streams[1].after(skipped);
  fixture.streams[1].fill(value, 2);
  CHECK_NOTHROW(fixture.streams[2].fill(value, 3));
  fixture.streams[1].recover();
  CHECK(catch_error([&] { fixture.streams[1].fill(value, 4); }).code() == errc::race);
}

TEST_CASE("validation orders an external future in a join after all work submitted before the wait") {
  const ValidationFixture fixture;
  const ValidationFixture other;
  Buffer<int> value = fixture.streams[0].allocate<int>(1);
  const Future joined = when_all(when_all(fixture.start.at(1), other.start.at(1)), Future());
  fixture.start.signal(1);
  const Future first = fixture.streams[0].fill(value, 1);
  fixture.streams[1].after(joined);
  CHECK_NOTHROW(fixture.streams[1].fill(value, 2));
  first.wait();
  other.start.signal(1);
}

TEST_CASE("with validation, a destroyed timeline still fails its joins") {
  const ValidationFixture fixture;
  Future joined;
  {
    const Timeline destroyed = fixture.node.timeline();
    if (GENERATE(true, false)) {
      fixture.streams[0].after(fixture.start.at(1));
      fixture.streams[0].after(destroyed.at(1));
    }
    joined = when_all(destroyed.at(1), fixture.streams[1].done());
  }
  fixture.start.fail(errc::driver);
  CHECK(wait_for_result(joined) == errc::closed);
}

TEST_CASE("closing a validated topology with a long chain of pending joins does not overflow the stack") {
  const ValidationFixture fixture;
  Future all = fixture.start.at(1);
  for (int index = 0; index < 200'000; ++index) all = when_all(all, Future());
  CHECK_FALSE(all.ready());
}

TEST_CASE("when_all of two topologies orders work that is submitted after the join is created") {
  const ValidationFixture first;
  const ValidationFixture second;
  Buffer<int> buffer = second.streams[0].allocate<int>(1);
  std::vector<Future> inputs(2, first.streams[0].done());
  inputs[GENERATE(0, 1)] = second.start.at(1);
  const Future all = when_all(inputs);
  CommandBuffer commands;
  commands.fill(buffer, 1);
  second.streams[0].submit(commands, {.signal = {second.start.at(1)}});
  all.wait();
  CHECK_NOTHROW(second.streams[1].fill(buffer, 2));
  CHECK(catch_error([&] { second.streams[2].fill(buffer, 3); }).code() == errc::race);
}
