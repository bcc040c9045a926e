// Random programs on many threads, streams and devices, against a sequential model.
#include "node.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <deque>
#include <random>

namespace {

enum class Termination { normal, closed_early, gpu_lost };

/// One thread's steps on one word. Each runs on a random stream, with a random kind of dependency on the
/// previous one. The steps that succeed must be a prefix, and the word must be that prefix's hash.
class StepSequence {
 public:
  StepSequence(const Topology& node, unsigned seed)
      : group_(node.group("main")),
        timeline_(node.timeline()),
        hash_(group_[0].allocate_pinned<Word>(1)),
        random_(seed) {}

  void run(int steps, std::atomic<int>& submitted) {
    try {
      for (int step = 0; step < steps; ++step, ++submitted) add_step();
    } catch (const Error& error) {
      submit_error_ = error.code();
    }
    context_.run();
    if (!steps_.empty()) wait_for_result(steps_.back().done);  // Its own wait may have been cancelled.
  }

  void check(Termination termination) {
    const error_code cause = termination == Termination::closed_early ? errc::closed : errc::device_lost;
    CHECK((!submit_error_ || (termination != Termination::normal && submit_error_ == cause)));
    std::size_t succeeded = 0;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      const error_code result = wait_for_result(step.done);
      if (!result) REQUIRE(succeeded++ == index);
      if (result) REQUIRE((termination != Termination::normal && result == cause));
      REQUIRE(step.handler_count == 1);
      REQUIRE((step.reported == result ||
               (step.is_cancelled && step.reported == boost::asio::error::operation_aborted)));
    }
    // A step that was running when its GPU was lost may have had its effect.
    const auto candidates =
        std::span(expected_hashes_)
            .subspan(succeeded, termination == Termination::gpu_lost ? std::dynamic_extent : 1);
    CHECK(std::ranges::find(candidates, *hash_.data()) != candidates.end());
  }

 private:
  struct Step {
    Future done;
    bool is_cancelled = false;
    int handler_count = 0;
    error_code reported;
    boost::asio::cancellation_signal signal;
  };

  void add_step() {
    const Stream stream = group_[random_() % group_.size()].stream(random_() % 2);
    const Word value = random_();
    const Future last = steps_.empty() ? Future() : steps_.back().done;
    SubmitOptions options;
    switch (random_() % 5) {
      case 0:
        options.wait = {when_all(last, stream.device().done())};
        break;
      case 1:
        options.wait = {last.then([] {})};
        break;
      case 2:
        group_[random_() % group_.size()].stream().submit(
            {}, {.wait = {last}, .signal = {timeline_.at(steps_.size() + 1)}});
        options.wait = {timeline_.at(steps_.size() + 1)};
        break;
      default:
        options.wait = {last};
    }

    Buffer<Word> argument = stream.allocate<Word>(1 + random_() % 100);
    CommandBuffer list;
    if (random_() % 2 == 0) {
      list.fill(argument, value);
    } else {
      list.copy(std::vector(argument.size(), value), argument);
    }
    list.launch(kernels::hash_combine_from(), {1, 1}, argument, hash_);
    const Future done = stream.submit(list, options);
    expected_hashes_.push_back(kernels::compute_hash(expected_hashes_.back(), value + 1));

    Step& step = steps_.emplace_back();
    step.done = done;
    done.async_wait(boost::asio::bind_cancellation_slot(
        step.signal.slot(), boost::asio::bind_executor(context_, [&step](error_code error) {
          ++step.handler_count;
          step.reported = error;
        })));
    Step& step_to_cancel = steps_[steps_.size() - 1 - random_() % std::min<std::size_t>(steps_.size(), 4)];
    if (random_() % 4 == 0) {
      step_to_cancel.is_cancelled = true;
      step_to_cancel.signal.emit(boost::asio::cancellation_type::terminal);
    }
    if (random_() % 16 == 0) wait_for_result(done);
  }

  Group group_;
  Timeline timeline_;
  HostBuffer<Word> hash_;
  std::mt19937 random_;
  boost::asio::io_context context_;
  std::deque<Step> steps_;
  std::vector<Word> expected_hashes_{0};
  error_code submit_error_;
};

}  // namespace

TEST_CASE("random programs match a sequential model, through cancellations, faults and early closing",
          "[ungated]") {
  const unsigned seed = GENERATE(range(0U, 18U));
  const auto termination = static_cast<Termination>(seed % (is_gpu_backend() ? 2 : 3));
  CAPTURE(seed);
  const Simulation simulation = make_simulation();
  const std::string top_level_settings = seed % 2 == 0 ? "validation: true" : "validation: false";
  Topology node = is_gpu_backend()
                      ? open_node(3, "streams: 2", seed % 4 < 2 ? "" : "validation: true")
                      : open_topology(simulation, "groups: {main: {count: 2, slices: 2, streams: 2}}\n" +
                                                      top_level_settings);
  std::atomic<int> report_count = 0;
  node.on_error([&](const std::exception_ptr&) { ++report_count; });

  const int steps = is_gpu_backend() ? 500 : 80;
  std::deque<StepSequence> sequences;
  for (unsigned index = 0; index < 4; ++index) sequences.emplace_back(node, 4 * seed + index);
  std::atomic<int> submitted = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(sequences.size());
    for (StepSequence& sequence : sequences) threads.emplace_back([&] { sequence.run(steps, submitted); });
    wait_until([&] { return submitted >= static_cast<int>(seed) * steps / 6; });
    if (termination == Termination::closed_early) CHECK(node.close() == error_code{});
    if (termination == Termination::gpu_lost) simulation.lose(static_cast<int>(seed / 3 % 2));
  }
  node.close();
  for (StepSequence& sequence : sequences) sequence.check(termination);
  CHECK(report_count == 0);
}
