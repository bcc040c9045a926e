#pragma once

#include <gantry/machine.hpp>
#include <gantry/probes.hpp>

#include <memory>
#include <mutex>

namespace gantry::hal::cuda {

struct Nvml;
class NvmlSession;

/// Samples the GPU state that changes while GPUs are open. Initializes NVML on first use. Thread-safe.
class Monitor {
 public:
  /// `nvml` may be null.
  explicit Monitor(std::shared_ptr<const Nvml> nvml) : nvml_(std::move(nvml)) {}

  /// This process must have a context on `gpu`.
  GpuReading read(const PhysicalDevice& gpu);

 private:
  std::shared_ptr<const Nvml> nvml_;
  std::once_flag started_;
  std::shared_ptr<NvmlSession> session_;
};

}  // namespace gantry::hal::cuda
