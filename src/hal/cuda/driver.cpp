#include "hal/cuda/driver.hpp"

#include <dlfcn.h>

namespace gantry::hal::cuda {

std::shared_ptr<const Driver> load_driver() {
  // Never closed: the driver has threads of its own, and external code in the process may share it.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;

  auto driver = std::make_shared<Driver>();
#define GANTRY_QUOTE(text) #text
#define GANTRY_LOAD(name) \
  driver->name = reinterpret_cast<decltype(&::name)>(dlsym(library, GANTRY_QUOTE(name)));
  GANTRY_CUDA_FUNCTIONS(GANTRY_LOAD)
#undef GANTRY_LOAD
#undef GANTRY_QUOTE
  return driver;
}

}  // namespace gantry::hal::cuda
