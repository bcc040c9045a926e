// Memory growth and idle CPU usage of a long-running process. Each baseline is a fixed limit.
#include "bench.hpp"

#include <unistd.h>

#include <format>
#include <fstream>
#include <thread>

namespace bench {
namespace {

double get_resident_mib() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

Result compare_to_limit(double limit, double value, const std::string& unit, const std::string& remark) {
  return {.gantry = {value},
          .baseline = {limit},
          .unit = unit,
          .ratio = limit / std::max(value, limit / 1000),
          .target = 1,
          .meets_target = value <= limit,
          .remark = remark};
}

std::vector<Result> measure_memory_growth(BenchmarkFixture& fixture) {
  constexpr Word count = 10'000'000;
  DeviceSum sum(fixture);
  Word in_order_count = 0;
  Word handled_count = 0;
  double warm_resident_mib = 0;
  for (Word index = 0; index < count; ++index) {
    fixture.stream.launch(get_add_kernel(), {1, 32}, sum.buffer, index)
        .async_wait(
            [&, index](gantry::error_code error) { in_order_count += !error && index == handled_count++; });
    sum.expected += index;
    if (index == count / 10) warm_resident_mib = get_resident_mib();
  }
  fixture.stream.done().then([] {}).wait();
  require(handled_count == count && in_order_count == count,
          "a completion was lost, repeated or out of order");
  sum.verify();
  return {compare_to_limit(
      8, get_resident_mib() - warm_resident_mib, "MiB",
      std::format("growth after the first tenth of {} completions, each exactly once", count))};
}

double get_gantry_cpu_time_us() {
  double total = 0;
  int thread_count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name != "gantry-progress" && name != "gantry-handlers" && name != "gantry-worker") continue;
    double nanoseconds = 0;
    require(static_cast<bool>(std::ifstream(task.path() / "schedstat") >> nanoseconds),
            "cannot read a thread's CPU time from schedstat");
    total += nanoseconds / 1e3;
    ++thread_count;
  }
  require(thread_count >= 2, "found fewer than 2 Gantry threads in /proc/self/task");
  return total;
}

std::vector<Result> measure_idle_cpu(BenchmarkFixture& fixture) {
  fixture.stream.self_test();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const double gantry_cpu_start = get_gantry_cpu_time_us();
  const double process_cpu_start = get_cpu_time_us();
  const double wall_us = measure_duration_us([] { std::this_thread::sleep_for(std::chrono::seconds(5)); });
  const std::string remark = std::format("of a core; {:.3f}% with the driver's own threads",
                                         100 * (get_cpu_time_us() - process_cpu_start) / wall_us);
  return {compare_to_limit(0.1, 100 * (get_gantry_cpu_time_us() - gantry_cpu_start) / wall_us, "%", remark)};
}

}  // namespace

std::vector<Case> make_soak_cases() {
  return {{"soak.completions", measure_memory_growth, false}, {"soak.idle", measure_idle_cpu, false}};
}

}  // namespace bench
