#pragma once

#include "node_report.hpp"

// Selects which of a node's reports are current. docs/clusters.md has the rules.
namespace gantry::cli::fleet {

/// Whether `report` is dated further after `now` than clock skew explains.
bool is_from_future(const NodeReport& report, std::time_t now);

/// Removes the reports that a later one replaces, and sorts the rest newest first. Takes O(n log n) time.
void remove_replaced_reports(std::vector<NodeReport>& reports, std::time_t now);

}  // namespace gantry::cli::fleet
