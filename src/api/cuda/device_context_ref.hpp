#pragma once

#include "hal/cuda/gpu.hpp"
#include "runtime/state.hpp"

#include <gantry/cuda.hpp>

namespace gantry::detail {

/// Keeps a CUDA device open during a call, even if its topology closes concurrently. Throws if it is closed.
class DeviceContextRef {
 public:
  explicit DeviceContextRef(const Device& device) : device_(device.state()->endpoint->get_device()) {}

  const hal::cuda::Context& operator*() const { return hal::cuda::get_context(*device_); }
  const hal::cuda::Context* operator->() const { return &**this; }

  /// Calls a driver function with the GPU's context current, and returns its status.
  template <class Function, class... Args>
  CUresult try_call(Function hal::cuda::Driver::* function, Args... arguments) const {
    const hal::cuda::ScopedContext current(**this);
    return ((*this)->driver().*function)(arguments...);
  }
  /// Like `try_call`, but throws on failure; see `Context::check`.
  template <class Function, class... Args>
  void call(const char* action, Function hal::cuda::Driver::* function, Args... arguments) const {
    (*this)->check(try_call(function, arguments...), action);
  }

 private:
  std::shared_ptr<hal::Device> device_;
};

}  // namespace gantry::detail
