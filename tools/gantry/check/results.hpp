#pragma once

#include "../report.hpp"

namespace gantry::cli {

/// Formats a check's measurements as a GPU table and a link matrix, followed by the steps that did not run.
std::string describe_results(const Report& report, bool colour);

}  // namespace gantry::cli
