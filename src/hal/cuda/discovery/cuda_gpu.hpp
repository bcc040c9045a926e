#pragma once

#include "hal/cuda/driver.hpp"

#include <gantry/machine.hpp>

#include <optional>

namespace gantry::hal::cuda {

/// The result of initializing the CUDA driver.
struct CudaInitResult {
  enum class State { missing, too_old, failed, running };

  State state = State::missing;
  CUresult error = CUDA_SUCCESS;  ///< Set if `state` is `failed`.
  std::optional<Version> version;
  int gpu_count = 0;
};

/// In lower case, with hyphens and no prefix.
std::string format_uuid(const CUuuid& uuid);

CudaInitResult initialize_cuda(const Driver* cuda);

/// The properties that CUDA reports without a context.
PhysicalDevice describe(const Driver& cuda, CUdevice device);

/// In bytes per second, from the memory clock and the bus width.
std::optional<double> get_peak_memory_bandwidth(const Driver& cuda, int ordinal);

/// Whether this process holds the GPU's primary context.
bool has_context(const Driver& cuda, CUdevice device);

/// Sets peer access and atomics.
void describe(const Driver& cuda, CUdevice from, CUdevice to, Connection& connection);

}  // namespace gantry::hal::cuda
