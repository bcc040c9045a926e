// Times `gantry fleet` as a process against its limits, on generated reports of 10,000 nodes and of one host.
// usage: gantry-bench-fleet [DIRECTORY]    Keeps the reports and the HTML page in DIRECTORY, if given.

#include "../gantry/fleet/pieces.hpp"
#include "fleet/sample.hpp"
#include "usage.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <random>

namespace gantry::bench {
namespace {

constexpr int node_count = 10'000;
constexpr int one_host_report_count = 100'000;

/// One node in a hundred fails, and as many each are slow or have a different driver version.
SampleReport make_node_report(int number, std::mt19937& random) {
  SampleReport report{.host = std::format("node{:05}", number)};
  report.link_0_to_3_bandwidth -= static_cast<double>(random() % 20'000) / 1000;
  if (number % 100 == 7) {
    report.status = "fail";
    report.findings =
        make_sample_finding("error", "link.corrupt", "the link from GPU 2 to GPU 6 loses data", "2,6");
  }
  if (number % 100 == 31) report.link_0_to_3_bandwidth /= 2;
  if (number % 100 == 59) report.driver = "575.57.8";
  return report;
}

/// Writes the reports as one JSON Lines file, as one file per node, and interleaved 100 at a time as by srun.
int write_reports() {
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): every run times the same input.
  std::ofstream lines{"lines"};
  std::ofstream interleaved{"mixed"};
  std::vector<std::string> interleaved_reports;
  for (int number = 1; number <= node_count; ++number) {
    const std::string report = make_node_report(number, random).to_json();
    lines << report << '\n';
    std::ofstream{std::format("{}.json", number)} << report << '\n';
    interleaved_reports.push_back(cli::fleet::add_piece_checksums(report) + '\n');
    if (number % 100 != 0) continue;
    for (std::size_t offset = 0; offset < 2 * report.size(); offset += cli::fleet::piece_bytes) {
      for (const std::string& task_output : interleaved_reports)
        interleaved << task_output.substr(std::min(offset, task_output.size()), cli::fleet::piece_bytes);
    }
    interleaved_reports.clear();
  }
  return lines.flush() && interleaved.flush() ? 0 : 1;
}

/// Writes failing reports of one host that each differ in config, GPUs and finding, so that none is
/// superseded. They have no measurements, so that comparison time dominates parsing time.
int write_one_host_reports() {
  std::ofstream file{"one-host"};
  for (int number = 0; number < one_host_report_count; ++number) {
    file << std::format(
        R"({{"version":1,"command":"check","host":"node1","status":"fail","time":"2027-01-02T16:00:00Z",)"
        R"("config":"{0}.yaml","config_digest":"{0:08x}","groups":{{"main":[{{"gpu":0,"uuid":"GPU-{0}"}}]}},)"
        R"("findings":[{1}]}})"
        "\n",
        number, make_sample_finding("error", "expect.ecc", std::format("GPU 0 has {} errors", number), "0"));
  }
  return file.flush() ? 0 : 1;
}

/// Prints a row. Returns whether the run met the limits and its output contains `expected_text`.
bool run_case(const char* name, const std::string& command,
              std::string_view expected_text = "10000 nodes: 100 fail, 9900 pass\n") {
  constexpr double limit_ms = 3000;
  constexpr double limit_mib = 500;
  std::array<ResourceUsage, 3> runs;
  for (ResourceUsage& run : runs)
    run = run_in_child([&] { return execl("/bin/sh", "sh", "-c", (command + " >out").c_str(), nullptr); });
  std::ranges::sort(runs, {}, &ResourceUsage::wall_ms);
  const ResourceUsage& median = runs[1];
  const std::string output = read_file("out", std::size_t{1} << 24, "output");
  const bool is_correct =
      median.exit_code == static_cast<int>(Status::fail) && output.find(expected_text) != std::string::npos;
  const bool is_within_limits = median.wall_ms < limit_ms && median.peak_mib < limit_mib;
  std::cout << std::format("{:<32} {:>8.0f} {:>8.0f} {:>8.0f}  {}\n", name, median.wall_ms, median.cpu_ms,
                           median.peak_mib, format_result(is_correct, is_within_limits))
            << std::flush;
  return is_correct && is_within_limits;
}

}  // namespace
}  // namespace gantry::bench

int main(int argc, char** argv) {
  using namespace gantry::bench;
  std::string directory = std::filesystem::temp_directory_path() / "gantry-bench-XXXXXX";
  if (argc > 2 || chdir(argc == 2 ? argv[1] : mkdtemp(directory.data())) != 0 ||
      run_in_child(write_reports).exit_code != 0 || run_in_child(write_one_host_reports).exit_code != 0) {
    std::cerr << "usage: gantry-bench-fleet [DIRECTORY]; needs a writable directory with 350 MB free\n";
    return 2;
  }
  setenv("GANTRY", GANTRY_COMMAND, 1);
  std::cout << std::format("{} reports, {}\n", node_count,
                           gantry::format_bytes(std::filesystem::file_size("lines")))
            << "Case                              Wall ms   CPU ms Peak MiB  Result\n";
  const std::array results{run_case("one file", R"("$GANTRY" fleet lines)"),
                           run_case("a file each, --json", R"("$GANTRY" fleet *.json --json)",
                                    R"("fail":100,"unknown":0,"pass":9900)"),
                           run_case("a pipe, mixed by srun, --hosts",
                                    R"(cat mixed | "$GANTRY" fleet - --hosts 'node[00001-10000]')"),
                           run_case("one file, with the page", R"("$GANTRY" fleet lines -o fleet.html)"),
                           run_case("100,000 reports of one host", R"("$GANTRY" fleet one-host)",
                                    std::format("and {} more, which", one_host_report_count - 8))};
  if (argc == 1) std::filesystem::remove_all(directory);
  return std::ranges::count(results, false) == 0 ? 0 : 1;
}
