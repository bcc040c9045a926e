#pragma once

#include <gantry/finding.hpp>

#include <algorithm>

namespace gantry::cli {

/// The exit status for `findings`. With `strict`, a warning fails the run.
inline Status get_exit_status(const Findings& findings, bool strict) {
  const Status status = status_of(findings);
  const bool has_warning = std::ranges::count(findings, Severity::warning, &Finding::severity) > 0;
  return strict && has_warning && status != Status::invalid ? Status::fail : status;
}

/// The finding that determines the exit status. `findings` must not be empty.
inline const Finding& get_decisive_finding(const Findings& findings, bool strict) {
  const Status status = get_exit_status(findings, strict);
  // With `strict`, a warning takes precedence over an `unknown` finding.
  return *std::ranges::max_element(findings, {}, [&](const Finding& finding) {
    return std::pair{get_exit_status({finding}, strict) == status, finding.severity};
  });
}

}  // namespace gantry::cli
