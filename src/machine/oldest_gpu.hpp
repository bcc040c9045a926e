#pragma once

#include <gantry/machine.hpp>
#include <gantry/text.hpp>

namespace gantry {

/// The minimum compute capability that CUDA 13 compiles for. Driver 580 still enumerates older GPUs.
constexpr Version min_compute_capability{7, 5};

/// The oldest CUDA version that the driver must support.
constexpr Version min_cuda_version{13, 0};

inline bool is_too_old(const PhysicalDevice& gpu) {
  return gpu.compute && *gpu.compute < min_compute_capability;
}

/// `driver.too_old`, for a driver that supports only CUDA version `cuda`.
inline Finding make_old_driver_finding(const Version& cuda) {
  return {Severity::error, "driver.too_old",
          "Gantry needs a driver for CUDA 13.0, and this one is for CUDA " + to_string(cuda),
          "Install driver 580 or later and reboot, or install NVIDIA's forward-compatibility package for "
          "CUDA 13."};
}

}  // namespace gantry
