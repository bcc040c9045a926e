#include "stream/op_duration_estimator.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace std::chrono_literals;

TEST_CASE("the op duration is estimated from intervals in which the stream was busy throughout") {
  gantry::detail::OpDurationEstimator estimator;
  const auto estimate_after_sample = [&estimator](std::chrono::milliseconds now,
                                                  std::uint64_t retired_op_count, bool is_busy) {
    estimator.add_sample(gantry::detail::Instant(now), retired_op_count, is_busy);
    return estimator.get_estimate();
  };
  CHECK(estimate_after_sample(100ms, 1, true) == 0us);
  CHECK(estimate_after_sample(101ms, 11, true) == 100us);

  SECTION("it grows while no op completes") {
    CHECK(estimate_after_sample(102ms, 11, true) == 1100us);
    CHECK(estimate_after_sample(104ms, 11, true) == 3100us);
  }
  SECTION("idle time does not increase it") {
    CHECK(estimate_after_sample(150ms, 12, false) == 100us);
    CHECK(estimate_after_sample(151ms, 512, true) == 2us);
  }
}
