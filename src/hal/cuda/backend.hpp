#pragma once

#include "hal/hal.hpp"

namespace gantry::hal::cuda {

struct Driver;
struct Nvml;

/// The backend for this machine's GPUs, with the installed driver.
std::shared_ptr<Backend> discover_backend();

/// The backend for `get_machine`'s GPUs. `driver` may be null if it has no GPUs. `nvml` may be null.
std::shared_ptr<Backend> make_backend(std::shared_ptr<const Driver> driver, Machine machine,
                                      std::shared_ptr<const Nvml> nvml = nullptr);

}  // namespace gantry::hal::cuda
