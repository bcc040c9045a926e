#include "hal/cuda/discovery/monitor.hpp"

#include "hal/cuda/discovery/nvml_gpu.hpp"

#include <gantry/text.hpp>

namespace gantry::hal::cuda {

GpuReading Monitor::read(const PhysicalDevice& gpu) {
  std::call_once(started_, [this] { session_ = std::make_shared<NvmlSession>(nvml_.get()); });
  GpuReading reading;
  if (session_->get_status() != NVML_SUCCESS) return reading;

  // Under MIG the link is the whole GPU's, and the processes are the instance's.
  nvmlDevice_t handle{};
  if (gpu.pci && nvml_->call(&Nvml::nvmlDeviceGetHandleByPciBusId_v2, to_string(*gpu.pci).c_str(), &handle) ==
                     NVML_SUCCESS)
    NvmlGpu(*nvml_, handle).read_pcie(reading);
  if (nvml_->call(&Nvml::nvmlDeviceGetHandleByUUID, gpu.uuid.c_str(), &handle) == NVML_SUCCESS) {
    PhysicalDevice usage;
    NvmlGpu(*nvml_, handle).read_usage(usage, true);
    reading.processes = usage.processes;
  }
  return reading;
}

}  // namespace gantry::hal::cuda
