#include "plan/report.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry::planner {
namespace {

void sort_unique(std::vector<int>& gpus) {
  std::ranges::sort(gpus);
  gpus.erase(std::unique(gpus.begin(), gpus.end()), gpus.end());
}

}  // namespace

std::string format_gpu_list(std::span<const int> gpus) {
  return (gpus.size() == 1 ? "GPU " : "GPUs ") + format_index_list(gpus);
}

std::string join(const std::vector<std::string>& items) {
  constexpr std::size_t max_items = 6;
  const std::size_t shown = items.size() > max_items ? max_items - 1 : items.size();
  std::string text;
  for (std::size_t i = 0; i < shown; ++i)
    text += (i == 0 ? "" : i + 1 == items.size() ? " and " : ", ") + items[i];
  return shown < items.size() ? std::format("{} and {} more", text, items.size() - shown) : text;
}

Report::Entry& Report::find_or_add_entry(Finding finding) {
  const auto [at, is_new] = index_.try_emplace(
      {finding.location.line, finding.location.column, finding.severity, finding.code, finding.message},
      entries_.size());
  if (is_new) return entries_.emplace_back(Entry{.finding = std::move(finding)});
  std::vector<int>& gpus = entries_[at->second].finding.gpus;
  gpus.insert(gpus.end(), finding.gpus.begin(), finding.gpus.end());
  return entries_[at->second];
}

void Report::add(Finding finding) { find_or_add_entry(std::move(finding)); }

void Report::add(Finding finding, int gpu, const std::string& found) {
  finding.gpus = {gpu};
  find_or_add_entry(std::move(finding)).found[found].push_back(gpu);
}

void Report::add_unknown(std::string code, std::string_view fact, int gpu, const Location& location) {
  add({.severity = Severity::unknown,
       .code = std::move(code),
       .message = std::format("the config depends on {}, which is", fact),
       .hint = unknown_hint,
       .location = location},
      gpu, "not known");
}

Findings Report::finish() && {
  Findings findings;
  for (auto& [finding, found] : entries_) {
    std::vector<std::string> parts;
    for (auto& [value, gpus] : found) {
      sort_unique(gpus);
      parts.push_back(value + " on " + format_gpu_list(gpus));
    }
    if (!parts.empty()) finding.message += " " + join(parts);
    sort_unique(finding.gpus);
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace gantry::planner
