#include "hal/cuda/context.hpp"

#include <gantry/machine.hpp>

#include <format>
#include <mutex>

namespace gantry::hal::cuda {
namespace {

// A primary context is process-wide, and so are its retain counts.
std::mutex retain_mutex;
std::array<int, max_gpus> retain_counts{};

int add_retain_count(int ordinal, int delta) {
  const std::scoped_lock lock(retain_mutex);
  return retain_counts.at(ordinal) += delta;
}

errc to_errc(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return errc::out_of_memory;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
      return errc::invalid_argument;
    case CUDA_ERROR_ILLEGAL_ADDRESS:
      return errc::illegal_address;
    case CUDA_ERROR_ASSERT:
      return errc::device_assert;
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
      return errc::device_lost;
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_CONTEXT_ALREADY_IN_USE:
      return errc::busy;
    case CUDA_ERROR_TOO_MANY_PEERS:
      return errc::too_many_peers;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_UNSUPPORTED_LIMIT:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
      return errc::unsupported;
    default:
      return errc::driver;
  }
}

}  // namespace

Context::Context(std::shared_ptr<const Driver> driver, int ordinal)
    : driver_(std::move(driver)), ordinal_(ordinal) {
  check(driver_->cuDeviceGet(&device_, ordinal), "get its device handle");
  add_retain_count(ordinal, 1);
  CUcontext retained = nullptr;
  const CUresult result = driver_->cuDevicePrimaryCtxRetain(&retained, device_);
  if (result != CUDA_SUCCESS) add_retain_count(ordinal, -1);
  check(result, "create a context");
  handle_.reset(retained, [cu = driver_, device = device_, ordinal](CUcontext) {
    cu->cuDevicePrimaryCtxRelease(device);
    add_retain_count(ordinal, -1);
  });
}

int Context::get_retain_count() const { return add_retain_count(ordinal_, 0); }

bool Context::destroy() const {
  const std::scoped_lock lock(retain_mutex);
  if (retain_counts.at(ordinal_) > 1 || handle_.use_count() > 1) return false;
  check(driver_->cuDevicePrimaryCtxReset(device_), "destroy its context");
  return true;
}

int Context::get_attribute(CUdevice_attribute attribute_id) const {
  int value = 0;
  check(driver_->cuDeviceGetAttribute(&value, attribute_id, device_), "report an attribute");
  return value;
}

OwnedStream create_stream(const Context& context) {
  const ScopedContext cu(context);
  CUstream stream = nullptr;
  context.check(cu->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, cu->cuStreamDestroy};
}

void Context::throw_error(CUresult result, const char* action) const {
  const char* name = nullptr;
  const char* text = nullptr;
  driver_->cuGetErrorName(result, &name);
  driver_->cuGetErrorString(result, &text);
  throw Error(to_errc(result),
              std::format("GPU {} could not {}: {} ({}, {})", ordinal_, action, text ? text : "unknown error",
                          name ? name : "CUDA error", static_cast<int>(result)));
}

}  // namespace gantry::hal::cuda
