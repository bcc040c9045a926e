#include "hal/cuda/backend.hpp"

#include "hal/cuda/discovery/cuda_gpu.hpp"
#include "hal/cuda/discovery/discover.hpp"
#include "hal/cuda/discovery/monitor.hpp"
#include "hal/cuda/gpu.hpp"
#include "machine/oldest_gpu.hpp"

#include <gantry/text.hpp>

#include <format>

namespace gantry::hal::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<const Driver> driver, Machine machine, std::shared_ptr<const Nvml> nvml,
              std::future<void> nvml_stopped = {})
      : driver_(std::move(driver)),
        machine_(std::move(machine)),
        monitor_(std::move(nvml)),
        nvml_stopped_(std::move(nvml_stopped)) {}

  const Machine& get_machine() const override { return machine_; }
  GpuReading read_gpu(int gpu) override {
    GpuReading reading = monitor_.read(machine_.gpus.at(gpu));
    reading.peak_memory_bandwidth = get_peak_memory_bandwidth(*driver_, gpu);
    return reading;
  }
  std::optional<double> get_modelled_time(std::optional<int>) const override { return std::nullopt; }

  std::shared_ptr<Device> open(int ordinal) override {
    // The plan may come from a machine file that omits the compute capability.
    if (const PhysicalDevice& description = machine_.gpus.at(ordinal); is_too_old(description)) {
      throw Error(errc::unsupported,
                  std::format("GPU {} has compute capability {}, and Gantry needs {} or later", ordinal,
                              to_string(*description.compute), to_string(min_compute_capability)));
    }
    relax_capture_mode(*driver_);
    auto gpu = std::make_shared<Gpu>(driver_, ordinal);
    for (const auto& [attribute, feature] :
         {std::pair{CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, "64-bit stream memory operations"},
          {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools"}}) {
      if (gpu->context.get_attribute(attribute) == 0) {
        throw Error(errc::unsupported, std::format("GPU {} has no {}, which Gantry needs", ordinal, feature));
      }
    }
    const int multiprocessors = gpu->context.get_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    return make_device({std::move(gpu), nullptr, nullptr, multiprocessors});
  }

 private:
  std::shared_ptr<const Driver> driver_;
  Machine machine_;
  Monitor monitor_;
  std::future<void> nvml_stopped_;  ///< Its destructor blocks until NVML has stopped.
};

}  // namespace

std::shared_ptr<Backend> discover_backend() {
  std::shared_ptr<const Driver> driver = load_driver();
  std::shared_ptr<const Nvml> nvml = load_nvml();
  std::future<void> nvml_stopped;
  Machine machine = discover(driver.get(), nvml.get(), &nvml_stopped);
  return std::make_shared<CudaBackend>(std::move(driver), std::move(machine), std::move(nvml),
                                       std::move(nvml_stopped));
}

std::shared_ptr<Backend> make_backend(std::shared_ptr<const Driver> driver, Machine machine,
                                      std::shared_ptr<const Nvml> nvml) {
  return std::make_shared<CudaBackend>(std::move(driver), std::move(machine), std::move(nvml));
}

}  // namespace gantry::hal::cuda
