#pragma once

#include "input.hpp"

#include <vector>

namespace gantry::cli {

/// Merges one or more `sources` that describe one node. Throws `Rejected` if they conflict.
Machine combine(std::vector<Source> sources);

}  // namespace gantry::cli
