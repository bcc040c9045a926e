// Times `gantry validate` as a process, on generated nodes and configs, against its limits.
// usage: gantry-bench-validate [SEED]

#include "usage.hpp"
#include "validate/cases.hpp"

#include <gantry/text.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <iostream>
#include <map>

namespace gantry::bench {
namespace {

/// Returns the run with the median wall time.
ResourceUsage measure_case(const Case& test_case, const std::filesystem::path& directory) {
  const std::string config = directory / "config.yaml";
  const std::string machine = directory / "machine.yaml";
  const ResourceUsage written = run_in_child([&] {
    return (std::ofstream(config) << test_case.config).flush() &&
                   (std::ofstream(machine) << test_case.machine()).flush()
               ? 0
               : 1;
  });
  if (written.exit_code != 0)
    throw std::runtime_error("cannot write the input files of case " + test_case.name);
  std::vector<ResourceUsage> runs(test_case.gpu_count > 100 ? 1 : 3);
  for (ResourceUsage& run : runs) {
    run = run_in_child([&] {
      const int null_fd = open("/dev/null", O_WRONLY);
      dup2(null_fd, STDOUT_FILENO);
      dup2(null_fd, STDERR_FILENO);
      return execl(GANTRY_COMMAND, "gantry", "validate", config.c_str(), "--machine", machine.c_str(),
                   test_case.json ? "--json" : nullptr, nullptr);
    });
  }
  std::ranges::sort(runs, {}, &ResourceUsage::wall_ms);
  return runs[runs.size() / 2];
}

/// Prints a row for `cases`, which share a name. Returns whether all met the limits with the expected status.
bool run_row(std::span<const Case> cases, const std::filesystem::path& directory) {
  ResourceUsage worst;
  std::map<std::string, int> status_counts;
  bool is_correct = true;
  for (const Case& test_case : cases) {
    const ResourceUsage usage = measure_case(test_case, directory);
    worst = {std::max(worst.wall_ms, usage.wall_ms), std::max(worst.cpu_ms, usage.cpu_ms),
             std::max(worst.peak_mib, usage.peak_mib)};
    const bool has_status = usage.exit_code >= 0 && usage.exit_code <= static_cast<int>(Status::unknown);
    const auto status = static_cast<Status>(usage.exit_code);
    ++status_counts[has_status ? to_string(status) : "crash"];
    is_correct = is_correct && has_status &&
                 (test_case.expected ? status == test_case.expected : status != Status::invalid);
  }
  std::string status_summary;
  for (const auto& [name, count] : status_counts)
    status_summary += cases.size() == 1 ? name : std::format("{} {} ", count, name);

  const int gpu_count = cases[0].gpu_count;
  const double limit_ms = gpu_count == 0 ? 1000 : gpu_count <= 8 ? 20 : gpu_count <= 72 ? 200 : 5000;
  constexpr double limit_mib = 500;
  const bool is_within_limits = worst.wall_ms < limit_ms && worst.peak_mib < limit_mib;
  std::cout << std::format("{:>5} {:<30} {:>8.1f} {:>8.1f} {:>8.0f} {:>8.0f}  {:<6} {}\n",
                           gpu_count == 0 ? "" : std::to_string(gpu_count), cases[0].name, worst.wall_ms,
                           worst.cpu_ms, limit_ms, worst.peak_mib,
                           format_result(is_correct, is_within_limits), status_summary)
            << std::flush;
  return is_correct && is_within_limits;
}

}  // namespace
}  // namespace gantry::bench

int main(int argc, char** argv) {
  using namespace gantry::bench;
  const std::optional<std::int64_t> seed = argc > 1 ? gantry::parse_integer(argv[1]) : 1;
  std::string directory = std::filesystem::temp_directory_path() / "gantry-bench-XXXXXX";
  if (!seed || argc > 2 || mkdtemp(directory.data()) == nullptr) {
    std::cerr << "usage: gantry-bench-validate [SEED]; needs a writable temporary directory\n";
    return 2;
  }
  std::cout << " GPUs Case                            Wall ms   CPU ms Limit ms Peak MiB  Result Answer\n";
  const std::vector<Case> cases = make_validate_cases(static_cast<unsigned>(*seed));
  bool all_passed = true;
  for (auto first = cases.begin(); first != cases.end();) {
    const auto end =
        std::find_if(first, cases.end(), [&](const Case& next) { return next.name != first->name; });
    all_passed = run_row({first, end}, directory) && all_passed;
    first = end;
  }
  std::filesystem::remove_all(directory);
  return all_passed ? 0 : 1;
}
