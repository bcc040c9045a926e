#include "stream/dispatch_policy.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

using namespace gantry::detail;
using namespace std::chrono_literals;

TEST_CASE("a submitter dispatches unless it is in a burst or behind undispatched work") {
  // Inputs: must_precede_raw_calls, is_previous_dispatched, is_in_burst.
  const auto [inputs, expected] = GENERATE(table<SubmitInputs, SubmitAction>({
      {{false, true, false}, SubmitAction::try_dispatch},
      {{false, true, true}, SubmitAction::wake_progress_thread},
      {{false, false, false}, SubmitAction::none},
      {{false, false, true}, SubmitAction::none},
      {{true, false, true}, SubmitAction::dispatch_and_wait},
      {{true, true, false}, SubmitAction::dispatch_and_wait},
  }));
  CHECK(select_submit_action(inputs) == expected);
}

TEST_CASE("a marker is an event unless the counter is needed or preferred") {
  // Inputs: has_unmarked_work, is_raw, is_polled, prefers_counter.
  const auto [inputs, expected] = GENERATE(table<MarkerInputs, MarkerKind>({
      {{true, false, true, false}, MarkerKind::event},
      {{true, false, true, true}, MarkerKind::counter},
      {{true, false, false, false}, MarkerKind::counter},
      {{true, true, true, false}, MarkerKind::counter},
      {{false, true, true, false}, MarkerKind::counter},
      {{false, false, true, true}, MarkerKind::none},
  }));
  CHECK(select_marker_kind(inputs) == expected);
}

TEST_CASE("only slow, queued work of more streams than hardware queues is throttled") {
  // Inputs: op_duration, marked_op_count, busy_stream_count.
  const auto [load, hardware_queue_count, expected] = GENERATE(table<StreamLoad, std::size_t, bool>({
      {{30us, 2, 9}, 8, true},
      {{29us, 2, 9}, 8, false},
      {{30us, 1, 9}, 8, false},
      {{30us, 2, 8}, 8, false},
      {{30us, 2, 9}, 32, false},
      {{30us, 2, 2}, 1, true},
  }));
  CHECK(would_block_hardware_queue(load, hardware_queue_count) == expected);
}

TEST_CASE("a stream is GPU-bound if its ops take longer than dispatching for all busy streams") {
  const auto [load, expected] = GENERATE(table<StreamLoad, bool>({
      {{17us, 1, 0}, true},
      {{16us, 1, 1}, false},
      {{1ms, 0, 1}, false},
      {{60us, 1, 4}, false},
      {{70us, 1, 4}, true},
  }));
  CHECK(is_gpu_bound(load) == expected);
}

TEST_CASE("launches coalesce only while the GPU has enough work") {
  CHECK(may_coalesce({true, 24}));
  CHECK_FALSE(may_coalesce({true, 23}));
  CHECK_FALSE(may_coalesce({false, 100}));
}

TEST_CASE("the progress thread retries dispatch unless it will be woken") {
  const auto [result, expected_if_polled, expected_on_host] = GENERATE(table<DispatchResult, bool, bool>({
      {DispatchResult::drained, false, false},
      {DispatchResult::blocked, false, false},
      {DispatchResult::throttled, true, false},
      {DispatchResult::deferred, true, true},
      {DispatchResult::yielded, true, true},
  }));
  CHECK(needs_dispatch_retry(result, true) == expected_if_polled);
  CHECK(needs_dispatch_retry(result, false) == expected_on_host);
}
