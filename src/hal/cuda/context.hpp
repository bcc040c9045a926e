#pragma once

#include "hal/cuda/driver.hpp"

#include <gantry/error.hpp>

namespace gantry::hal::cuda {

/// Retains a GPU's primary context, which external CUDA code in the process shares. Copies share one retain.
class Context {
 public:
  Context(std::shared_ptr<const Driver> driver, int ordinal);

  const Driver& driver() const { return *driver_; }
  const std::shared_ptr<const Driver>& shared_driver() const { return driver_; }
  int ordinal() const { return ordinal_; }
  CUdevice device() const { return device_; }
  CUcontext handle() const { return handle_.get(); }
  int get_attribute(CUdevice_attribute attribute_id) const;

  /// The number of retains that Gantry has on this GPU's primary context, in the whole process.
  int get_retain_count() const;
  /// Resets the primary context for the whole process. Returns false if another retain or copy exists.
  bool destroy() const;

  /// Throws unless `result` is success. `action` completes "GPU 3 could not ...".
  void check(CUresult result, const char* action) const {
    if (result != CUDA_SUCCESS) throw_error(result, action);
  }

 private:
  [[noreturn]] void throw_error(CUresult result, const char* action) const;

  std::shared_ptr<const Driver> driver_;
  int ordinal_;
  CUdevice device_ = 0;
  std::shared_ptr<CUctx_st> handle_;
};

/// Makes a context current for a scope, and restores the previous one. A slice's green context is never made
/// current, since it can be current on only one thread; its streams and graph nodes refer to it instead.
class ScopedContext {
 public:
  explicit ScopedContext(const Context& context) noexcept : driver_(context.driver()) {
    driver_.cuCtxGetCurrent(&previous_);
    should_restore_ = previous_ != context.handle();
    if (should_restore_) driver_.cuCtxSetCurrent(context.handle());
  }
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext() {
    if (should_restore_) driver_.cuCtxSetCurrent(previous_);
  }

  const Driver* operator->() const { return &driver_; }
  /// For a scope that runs external code, which may change the current context.
  void force_restore() { should_restore_ = true; }

 private:
  const Driver& driver_;
  CUcontext previous_ = nullptr;
  bool should_restore_;
};

/// Also selects relaxed capture mode, for calls that CUDA prohibits while any thread captures a stream, even
/// if they are unrelated to that graph. Otherwise they would fail and invalidate the capture.
class ScopedRelaxedCapture : public ScopedContext {
 public:
  explicit ScopedRelaxedCapture(const Context& context) noexcept : ScopedContext(context) {
    exchange_capture_mode();
  }
  ~ScopedRelaxedCapture() { exchange_capture_mode(); }

 private:
  void exchange_capture_mode() { (*this)->cuThreadExchangeStreamCaptureMode(&mode_); }

  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

using OwnedStream = std::unique_ptr<CUstream_st, decltype(Driver::cuStreamDestroy)>;
OwnedStream create_stream(const Context& context);

/// For Gantry's own threads, so that another thread's stream capture does not prohibit their calls.
inline void relax_capture_mode(const Driver& driver) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.cuThreadExchangeStreamCaptureMode(&mode);
}

inline CUdeviceptr to_device_pointer(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace gantry::hal::cuda
