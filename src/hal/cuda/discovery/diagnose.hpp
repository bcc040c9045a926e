#pragma once

#include "hal/cuda/discovery/cuda_gpu.hpp"
#include "hal/cuda/discovery/nvml.hpp"

#include <gantry/machine.hpp>

#include <string>
#include <vector>

// The findings of discovery.
namespace gantry::hal::cuda {

/// Explains why CUDA enumerates no GPU. `nvml` is the result of `nvmlInit`, and `machine` holds NVML's GPUs.
Finding make_cuda_init_finding(const Driver* cuda, const CudaInitResult& cuda_init, nvmlReturn_t nvml,
                               const Machine& machine);

/// CUDA is initialized, but NVML reports nothing for `gpus`.
Finding make_no_nvml_finding(const Nvml* nvml, nvmlReturn_t status, std::vector<int> gpus);

/// Whether NVML lists `gpu` and CUDA omits it, although neither `CUDA_VISIBLE_DEVICES` nor MIG hides it.
/// `machine` holds the visible GPUs, and NVML lists `listed_count`.
bool is_omitted_without_cause(const PhysicalDevice& gpu, const Machine& machine, std::size_t listed_count);
Finding make_omitted_gpu_finding(const Machine& machine, int gpu);

/// A GPU no longer responds. `gpus` holds its index if it still has one.
Finding make_lost_gpu_finding(const std::string& name, std::vector<int> gpus = {});

}  // namespace gantry::hal::cuda
