#pragma once

#include "fleet.hpp"

// The output formats of a fleet.
namespace gantry::cli::fleet {

/// The nodes by status, by config and by finding, then the fleet's status.
std::string to_text(const Fleet& fleet, bool colour);

/// Adds the fleet's own fields to `report`, a JSON report of `fleet.get_findings()`.
std::string to_json(const Fleet& fleet, std::string_view report);

/// A self-contained HTML page without scripts.
std::string to_html(const Fleet& fleet);

/// `64 nodes: 2 fail, 62 pass`.
std::string format_headline(const Fleet& fleet);
/// `2 fail, 62 pass`.
std::string describe_counts(const std::map<Status, std::size_t>& counts);
/// `580.95.05 (63), 575.57.08 (1)`.
std::string describe_drivers(const ConfigUse& use);
/// The first of `use.paths`, and the number of others.
std::string describe_paths(const ConfigUse& use);

}  // namespace gantry::cli::fleet
