#pragma once

#include "fleet.hpp"

namespace gantry::cli::fleet {

/// Returns one node per reporting or listed host, sorted by name, with its current reports and their
/// findings. A node without a recent, complete `check` report gets a finding for that.
std::vector<Node> build_node_list(Collected& collected, const Request& request, std::time_t now);

}  // namespace gantry::cli::fleet
