// Driver attributes of a GPU, and of a pair of GPUs.
#include "api/cuda/device_context_ref.hpp"
#include "base/checks.hpp"

#include <format>

namespace gantry {
namespace {

using detail::DeviceContextRef;
using hal::cuda::Driver;

CUarray_format get_array_format(const ChannelFormat& format) {
  constexpr std::array<std::array<CUarray_format, 3>, 3> formats{{
      {CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_UNSIGNED_INT16, CU_AD_FORMAT_UNSIGNED_INT32},
      {CU_AD_FORMAT_SIGNED_INT8, CU_AD_FORMAT_SIGNED_INT16, CU_AD_FORMAT_SIGNED_INT32},
      {CUarray_format{}, CU_AD_FORMAT_HALF, CU_AD_FORMAT_FLOAT},
  }};
  if (format.channels != 1 && format.channels != 2 && format.channels != 4)
    detail::throw_invalid_argument("Cuda::max_linear_texture: format.channels {}, must be 1, 2 or 4",
                                   format.channels);
  const bool is_8_bit_integer = format.bits == 8 && format.kind != ChannelFormat::Kind::floating;
  if (!is_8_bit_integer && format.bits != 16 && format.bits != 32)
    detail::throw_invalid_argument(
        "Cuda::max_linear_texture: format.bits {}, must be 16 or 32, or 8 for an integer", format.bits);
  return formats.at(static_cast<std::size_t>(format.kind)).at(format.bits / 16);
}

}  // namespace

Version Cuda::driver_version() const {
  int encoded_version = 0;
  DeviceContextRef(device_).call("report its driver's version", &Driver::cuDriverGetVersion,
                                 &encoded_version);
  return cuda_version_of(encoded_version);
}

CudaProperties Cuda::properties() const {
  CudaProperties properties{
      .info = device_.info(),
      .memory = device_.state()->endpoint->get_device()->get_memory_sizes().total,
      .clock = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
      .memory_clock = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
      .memory_bus_bits = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
      .l2_cache = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
      .max_persisting_l2 = attribute(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE),
      .constant_memory = attribute(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY),
      .registers_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK),
      .registers_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
      .shared_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      .blocks_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
      .copy_engines = attribute(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT),
      .ecc = flag(CU_DEVICE_ATTRIBUTE_ECC_ENABLED),
      .integrated = flag(CU_DEVICE_ATTRIBUTE_INTEGRATED),
      .kernel_timeout = flag(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT),
      .managed_memory = flag(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY),
      .cooperative_launch = flag(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH),
      .cluster_launch = flag(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH),
      .gpudirect_rdma = flag(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED),
  };
  properties.info.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return properties;
}

std::optional<int> Cuda::try_attribute(int code) const {
  const DeviceContextRef gpu(device_);
  int value = 0;
  const CUresult result = gpu.try_call(&Driver::cuDeviceGetAttribute, &value,
                                       static_cast<CUdevice_attribute>(code), gpu->device());
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED) return std::nullopt;
  gpu->check(result, "report an attribute");
  return value;
}

int Cuda::attribute(int code) const {
  if (const std::optional<int> value = try_attribute(code)) return *value;
  throw Error(errc::unsupported, std::format("the driver has no attribute {} for {}", code, device_.name()));
}

std::optional<bool> Cuda::try_flag(int code) const {
  const std::optional<int> value = try_attribute(code);
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::size_t Cuda::max_linear_texture(const ChannelFormat& format) const {
  const DeviceContextRef gpu(device_);
  std::size_t elements = 0;
  gpu.call("report its widest texture", &Driver::cuDeviceGetTexture1DLinearMaxWidth, &elements,
           get_array_format(format), format.channels, gpu->device());
  return elements;
}

int Cuda::peer_attribute(const Device& peer, int code) const {
  const DeviceContextRef gpu(device_);
  const DeviceContextRef peer_gpu(peer.cuda().device_);
  if (peer.gpu() == device_.gpu()) {
    detail::throw_invalid_argument("Cuda::peer_attribute: peer {}, must be on another GPU than {}",
                                   peer.name(), device_.name());
  }
  int value = 0;
  const CUresult result =
      gpu.try_call(&Driver::cuDeviceGetP2PAttribute, &value, static_cast<CUdevice_P2PAttribute>(code),
                   gpu->device(), peer_gpu->device());
  if (result == CUDA_ERROR_INVALID_VALUE)
    throw Error(errc::unsupported, std::format("the driver has no attribute {} for a pair", code));
  gpu->check(result, "report an attribute of a pair");
  return value;
}

PeerProperties Cuda::peer_properties(const Device& peer) const {
  return {peer_attribute(peer, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED) != 0,
          peer_attribute(peer, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) != 0,
          peer_attribute(peer, CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK)};
}

}  // namespace gantry
