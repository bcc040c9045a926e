#include "hal/cuda/discovery/nvml.hpp"

#include "hal/cuda/discovery/discover.hpp"

#include <dlfcn.h>

namespace gantry::hal::cuda {

std::shared_ptr<const Nvml> load_nvml() {
  // Never closed: other code in the process may share it.
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;

  auto nvml = std::make_shared<Nvml>();
#define GANTRY_LOAD(name) nvml->name = reinterpret_cast<decltype(Nvml::name)>(dlsym(library, #name));
  GANTRY_NVML_FUNCTIONS(GANTRY_LOAD)
  GANTRY_LOAD(nvmlDeviceGetUnrepairableMemoryFlag_v1)
#undef GANTRY_LOAD
  return nvml;
}

}  // namespace gantry::hal::cuda
