#include "results.hpp"

#include "../describe/layout.hpp"

#include <gantry/text.hpp>

#include <boost/algorithm/string/replace.hpp>

#include <format>
#include <ranges>

namespace gantry::cli {
namespace {

/// A report's measurements, indexed by name and GPUs.
class MeasurementIndex {
 public:
  explicit MeasurementIndex(const Report& report) {
    for (const Measurement& each : report.measurements) by_name_[each.name][each.gpus] = &each;
    for (const Finding& finding : report.findings) {
      if (finding.severity == Severity::error) failed_.insert(finding.gpus);
    }
  }

  const Measurement* find(const std::string& name, const std::vector<int>& gpus) const {
    const auto kind = by_name_.find(name);
    return kind != by_name_.end() && kind->second.contains(gpus) ? kind->second.at(gpus) : nullptr;
  }
  bool has_failed(const std::vector<int>& gpus) const { return failed_.contains(gpus); }

  /// One line per measurement name, with its minimum and maximum.
  std::string format_ranges() const {
    std::string text;
    for (const auto& [name, all] : by_name_) {
      const auto [slowest, fastest] =
          std::ranges::minmax(all | std::views::values, {}, &Measurement::bytes_per_second);
      text += std::format("  {}: {} to {}, over {}\n", name, format_bandwidth(slowest->bytes_per_second),
                          format_bandwidth(fastest->bytes_per_second), all.size());
    }
    return text;
  }

 private:
  std::map<std::string, std::map<std::vector<int>, const Measurement*>> by_name_;
  std::set<std::vector<int>> failed_;
};

std::string format_measurement_table(const Report& report, const MeasurementIndex& measurements,
                                     const std::vector<int>& gpus) {
  std::vector<layout::Row> rows{{"GPU", "PCIe", "Upload", "Download", "Memory", "Result"}};
  for (const int gpu : gpus) {
    const auto bandwidth = [&](const char* name, std::size_t direction) {
      const Measurement* found = measurements.find(name, {gpu});
      return found != nullptr ? format_bandwidth(found->directions.at(direction)) : "-";
    };
    const auto format_known = [](int number) { return number > 0 ? std::to_string(number) : "?"; };
    const auto pcie = std::ranges::find(report.pcie, gpu, &PcieLink::gpu);
    rows.push_back({std::to_string(gpu),
                    pcie != report.pcie.end()
                        ? std::format("gen{} x{}", format_known(pcie->gen), format_known(pcie->width))
                        : "-",
                    bandwidth("host_bandwidth", 0), bandwidth("host_bandwidth", 1),
                    bandwidth("memory_bandwidth", 0), measurements.has_failed({gpu}) ? "FAIL" : ""});
  }
  return layout::table(rows);
}

std::string format_link_matrix(const Report& report, const MeasurementIndex& measurements,
                               const std::vector<int>& gpus) {
  layout::Row names;
  for (const int gpu : gpus) names.push_back(std::format("GPU {}", gpu));
  bool has_cells = false;
  const std::string matrix = layout::matrix(names, [&](int from, int to) -> std::string {
    const std::vector endpoints{gpus[from], gpus[to]};
    const Measurement* found = measurements.find("link_bandwidth", endpoints);
    const bool failed =
        measurements.has_failed(endpoints) || report.watchdog.checkpoint.failed_gpus.contains(endpoints);
    has_cells |= failed || found != nullptr;
    if (failed) return "FAIL";
    return found != nullptr ? std::format("{:.1f}", found->bytes_per_second / 1e9) : "-";
  });
  return has_cells ? "\nMeasured GB/s, from each row to each column\n" + matrix : "";
}

std::string format_unchecked_steps(const std::vector<std::string>& steps) {
  constexpr std::size_t max_shown = 5;
  if (steps.empty()) return "";
  std::string text = "\nSteps not run\n";
  for (const std::string& description : steps | std::views::take(max_shown))
    text += "  " + escape(description) + "\n";
  if (steps.size() > max_shown) text += std::format("  and {} more\n", steps.size() - max_shown);
  return text;
}

}  // namespace

std::string describe_results(const Report& report, bool colour) {
  if (report.watchdog.planned_steps.empty()) return "";
  std::set<int> sorted_gpus;
  for (const Member& member : report.members) sorted_gpus.insert(member.gpu);
  const std::vector<int> gpus(sorted_gpus.lower_bound(0), sorted_gpus.end());
  const MeasurementIndex measurements(report);

  std::string text;
  if (gpus.size() > layout::max_detailed_gpus) {
    text = "\nMeasured\n" + measurements.format_ranges();
  } else if (!gpus.empty()) {
    text = "\nMeasured\n" + format_measurement_table(report, measurements, gpus) +
           format_link_matrix(report, measurements, gpus);
  }
  if (colour) boost::replace_all(text, "FAIL", "\033[1;31mFAIL\033[0m");
  return text + format_unchecked_steps(report.watchdog.get_incomplete_steps());
}

}  // namespace gantry::cli
