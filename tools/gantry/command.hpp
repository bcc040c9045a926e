#pragma once

#include <string>
#include <vector>

namespace gantry::cli {

/// Runs `gantry` with `arguments`, which exclude `argv[0]`, and returns its exit status.
int run_cli(const std::vector<std::string>& arguments);

}  // namespace gantry::cli
