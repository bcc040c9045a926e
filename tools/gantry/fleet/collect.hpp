#pragma once

#include "request.hpp"
#include "scan.hpp"

namespace gantry::cli::fleet {

/// Reads all of `request.inputs`. An unreadable or timed-out input becomes a finding; the others are still
/// read.
Collected collect(const Request& request);

}  // namespace gantry::cli::fleet
