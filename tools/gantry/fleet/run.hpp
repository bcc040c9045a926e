#pragma once

#include "../options.hpp"
#include "../report.hpp"

namespace gantry::cli::fleet {

/// Runs `gantry fleet` and writes the outputs that `options` requests. `report` supplies the host and time.
/// If memory runs out, it prints `fleet.out_of_memory` and exits the process.
Status run(const Options& options, const Report& report);

}  // namespace gantry::cli::fleet
