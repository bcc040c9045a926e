#pragma once

#include <functional>

namespace gantry::cli {

/// Returns the highest `sample()`. Noise only slows a copy, so a result below `minimum` is retried after a
/// delay.
double measure_best_bandwidth(const std::function<double()>& sample, double minimum);

}  // namespace gantry::cli
