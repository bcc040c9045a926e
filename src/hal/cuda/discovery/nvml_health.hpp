#pragma once

#include "hal/cuda/discovery/nvml_gpu.hpp"

namespace gantry::hal::cuda {

/// Sets `gpu.health`, its power limits and its VBIOS version. `probe` records the queries that fail.
void read_health(NvmlGpu& probe, PhysicalDevice& gpu);

}  // namespace gantry::hal::cuda
