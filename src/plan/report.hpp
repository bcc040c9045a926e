#pragma once

#include "plan/fabric.hpp"

#include <span>

namespace gantry::planner {

/// `GPU 3`, `GPUs 0-2,5`.
std::string format_gpu_list(std::span<const int> gpus);
/// `a, b and c`. A long list ends in `and 7 more`.
std::string join(const std::vector<std::string>& items);

/// `error` for a violated requirement, and `unknown` for an undetermined one.
inline Severity to_severity(Tristate result) {
  return result == Tristate::no ? Severity::error : Severity::unknown;
}

/// Collects findings, merged by cause.
class Report {
 public:
  void add(Finding finding);

  /// Adds `gpu` to the finding with the same code, message and location. The message is completed with each
  /// `found` value and its GPUs, as in "..., but found generation 4 on GPUs 2-3".
  void add(Finding finding, int gpu, const std::string& found);

  /// Reports that `fact`, on which the requirement at `location` depends, is unknown for `gpu`.
  void add_unknown(std::string code, std::string_view fact, int gpu, const Location& location);

  /// In the order in which they were first added.
  Findings finish() &&;

 private:
  struct Entry {
    Finding finding;
    std::map<std::string, std::vector<int>> found;
  };
  Entry& find_or_add_entry(Finding finding);

  std::vector<Entry> entries_;
  std::map<std::tuple<int, int, Severity, std::string, std::string>, std::size_t> index_;
};

/// The hint for a required fact that is unknown.
constexpr auto unknown_hint =
    "Validate on the node itself, or against a snapshot from `gantry discover -o`. If the fact cannot be "
    "read there either, remove the requirement.";

}  // namespace gantry::planner
