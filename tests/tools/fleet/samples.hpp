#pragma once

#include "tools/bench/fleet/sample.hpp"
#include "tools/gantry/fleet/fleet.hpp"
#include "tools/gantry/fleet/hosts.hpp"

#include <gantry/text.hpp>

#include <catch2/catch_test_macros.hpp>

namespace gantry::cli::fleet::test {

using bench::make_sample_finding;
using bench::SampleReport;

/// One minute after the sample reports' timestamp.
inline constexpr std::time_t now = 1798905660;

inline SampleReport make_failing(SampleReport report) {
  report.status = "fail";
  report.findings = make_sample_finding("error", "link.corrupt", "a link loses data", "0,3");
  return report;
}

inline std::string to_json_lines(std::initializer_list<SampleReport> reports) {
  std::string text;
  for (const SampleReport& report : reports) text += report.to_json() + "\n";
  return text;
}

inline Fleet evaluate_text(std::string_view text, const Request& request = {}) {
  Collected collected;
  scan_reports("in", plain_text(text), collected);
  return evaluate_fleet(std::move(collected), request, now);
}

/// Formats the status, and each cause's code and nodes: `fail link.corrupt=n[1-2] fleet.foreign=`.
inline std::string format_status(const Fleet& fleet) {
  std::string text = to_string(fleet.get_status());
  for (const Cause& cause : fleet.causes) text += " " + cause.first.code + "=" + fold_hosts(cause.hosts);
  return text;
}

inline std::string format_status(std::initializer_list<SampleReport> reports, const Request& request = {}) {
  return format_status(evaluate_text(to_json_lines(reports), request));
}

inline std::string get_passing_hosts(const Fleet& fleet) {
  return fold_hosts(fleet.get_hosts_with_status(Status::pass));
}

inline bool contains_substring(std::string_view text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

inline std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  REQUIRE(contains_substring(text, from));
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace gantry::cli::fleet::test
