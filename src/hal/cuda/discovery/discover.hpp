#pragma once

#include <gantry/machine.hpp>

#include <future>
#include <memory>

namespace gantry::hal::cuda {

struct Driver;
struct Nvml;

/// The installed NVML, or null if there is none. It does not call `nvmlInit`.
std::shared_ptr<const Nvml> load_nvml();

/// Describes this node from CUDA and NVML. Either may be null. Calls `cuInit` and creates no context. If the
/// driver fails to initialize, the result has a finding and no visible GPU. `nvmlShutdown` takes
/// milliseconds: with `nvml_stopped` it runs asynchronously, and `nvml` must outlive it.
Machine discover(const Driver* cuda, const Nvml* nvml, std::future<void>* nvml_stopped = nullptr);

}  // namespace gantry::hal::cuda
