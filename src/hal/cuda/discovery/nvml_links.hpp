#pragma once

#include "hal/cuda/discovery/nvml_gpu.hpp"

#include <gantry/machine.hpp>

#include <optional>
#include <span>

namespace gantry::hal::cuda {

/// Sets each GPU's NVLink counts, and each pair's NVLinks and PCIe path. For GPUs that CUDA does not
/// enumerate, it also sets peer access and atomics. `probes` is parallel to `machine.gpus`; an empty entry is
/// skipped.
void read_links(std::span<std::optional<NvmlGpu>> probes, Machine& machine);

}  // namespace gantry::hal::cuda
