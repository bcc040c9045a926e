#pragma once

#include "node_report.hpp"

#include <string_view>

namespace gantry::cli::fleet {

/// Input lines of one category that yielded no report.
struct UnparsedLines {
  std::size_t count = 0;
  std::vector<std::string> examples;  ///< The first few, each with its file and line.

  void add(std::string_view file, int line, std::string_view text);
};

/// The parsed contents of all inputs.
struct Collected {
  std::vector<NodeReport> reports;
  UnparsedLines malformed;  ///< Partial reports, and reports that cannot be decoded.
  UnparsedLines non_reports;
  std::vector<std::string> malformed_hosts;  ///< The host names found in `malformed`.
  Findings findings;                         ///< For inputs that could not be read completely.
};

/// Extracts the reports in `text`, regardless of formatting, labels or interleaved output. `text` has `\n`
/// line endings. Throws `Rejected` if it has too many lines.
void scan_reports(std::string_view file, std::string_view text, Collected& collected);

}  // namespace gantry::cli::fleet
