// Time from process start to the first kernel completion.
#include "bench.hpp"

#include <cstdio>
#include <filesystem>

namespace bench {
namespace {

double measure_startup_ms(const char* program) {
  const std::filesystem::path directory = std::filesystem::canonical("/proc/self/exe").parent_path();
  setenv("PROGRAM", (directory / program).c_str(), 1);
  const double start = get_time_us();
  FILE* output = popen("exec \"$PROGRAM\"", "r");
  require(output != nullptr, "cannot start the startup benchmark process");
  char nanoseconds[32] = {};
  const bool has_timestamp = std::fgets(nanoseconds, sizeof nanoseconds, output) != nullptr;
  require(pclose(output) == 0 && has_timestamp,
          "the startup benchmark process failed or printed no timestamp");
  return (std::stod(nanoseconds) / 1e3 - start) / 1e3;
}

Result compare_startup(double target) {
  return compare_rounds(
      "ms", target, 7, [] { return measure_startup_ms("gantry-bench-start-gantry"); },
      [] { return measure_startup_ms("gantry-bench-start-plain"); });
}

}  // namespace

std::vector<Case> make_open_cases() {
  return {{.name = "open", .run_before_cuda_init = [] { return compare_startup(0.9); }},
          {"open.shared", [](BenchmarkFixture&) { return std::vector{compare_startup(0)}; }}};
}

}  // namespace bench
