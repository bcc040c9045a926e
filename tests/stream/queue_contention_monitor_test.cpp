#include "sync/queue_contention_monitor.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace std::chrono_literals;

TEST_CASE("contention counts the busy streams of all slices of a GPU, and outlasts a short idle period") {
  gantry::detail::QueueContentionMonitor contention_monitor;
  const auto is_contended_after = [&contention_monitor](std::size_t previous_count, std::size_t busy_count,
                                                        std::chrono::milliseconds now) {
    contention_monitor.update_busy_count(previous_count, busy_count, gantry::detail::Instant(now));
    return contention_monitor.is_contended();
  };
  CHECK_FALSE(is_contended_after(0, 5, 1ms));
  CHECK_FALSE(is_contended_after(0, 3, 2ms));
  CHECK(is_contended_after(3, 4, 3ms));
  CHECK(is_contended_after(4, 4, 500ms));
  CHECK(is_contended_after(5, 0, 501ms));
  CHECK(is_contended_after(4, 4, 550ms));
  CHECK_FALSE(is_contended_after(4, 4, 700ms));
}
