#pragma once

#include "options.hpp"
#include "report.hpp"

namespace gantry::cli {

/// Runs the part of a command that may hang or crash, in the child: reading its files and calling the driver.
void run_command(const Options& options, Clock::time_point deadline, const Checkpoint& checkpoint,
                 const ReportSender& sender);

}  // namespace gantry::cli
