// Memory that the driver manages: its pools, graphs' allocations, the L2 cache and RDMA writes.
#include "api/cuda/device_context_ref.hpp"
#include "base/checks.hpp"

namespace gantry {
namespace {

using detail::DeviceContextRef;
using hal::cuda::Driver;

CUgraphMem_attribute get_graph_attribute(GraphCounter counter) {
  constexpr std::array attributes{CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH,
                                  CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                  CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH};
  return attributes.at(static_cast<std::size_t>(counter));
}

}  // namespace

CudaPool Cuda::default_pool() const {
  const DeviceContextRef gpu(device_);
  CudaPool handle = nullptr;
  gpu.call("report its default pool", &Driver::cuDeviceGetDefaultMemPool, &handle, gpu->device());
  return handle;
}

CudaPool Cuda::current_pool() const {
  const DeviceContextRef gpu(device_);
  CudaPool handle = nullptr;
  gpu.call("report its current pool", &Driver::cuDeviceGetMemPool, &handle, gpu->device());
  return handle;
}

void Cuda::set_current_pool(CudaPool pool) const {
  if (pool == nullptr) detail::throw_invalid_argument("Cuda::set_current_pool: pool is null");
  const DeviceContextRef gpu(device_);
  gpu.call("make that pool current", &Driver::cuDeviceSetMemPool, gpu->device(), pool);
}

CudaPool Cuda::pool(std::string_view name) const {
  const detail::DeviceState& device = *device_.state();
  return hal::cuda::get_driver_pool(*device.pools[device.get_pool_index(name)]->get_shared_heap());
}

std::uint64_t Cuda::graph_memory(GraphCounter counter) const {
  const DeviceContextRef gpu(device_);
  cuuint64_t bytes = 0;
  gpu.call("report its graph memory", &Driver::cuDeviceGetGraphMemAttribute, gpu->device(),
           get_graph_attribute(counter), &bytes);
  return bytes;
}

GraphMemory Cuda::graph_memory() const {
  return {graph_memory(GraphCounter::used), graph_memory(GraphCounter::used_peak),
          graph_memory(GraphCounter::reserved), graph_memory(GraphCounter::reserved_peak)};
}

void Cuda::reset_graph_peak(GraphCounter peak) const {
  if (peak != GraphCounter::used_peak && peak != GraphCounter::reserved_peak)
    detail::throw_invalid_argument("Cuda::reset_graph_peak: peak {}, must be used_peak or reserved_peak",
                                   static_cast<int>(peak));
  const DeviceContextRef gpu(device_);
  cuuint64_t zero = 0;
  gpu.call("reset a peak of its graph memory", &Driver::cuDeviceSetGraphMemAttribute, gpu->device(),
           get_graph_attribute(peak), &zero);
}

void Cuda::reset_graph_peaks() const {
  reset_graph_peak(GraphCounter::used_peak);
  reset_graph_peak(GraphCounter::reserved_peak);
}

void Cuda::trim_graph_memory() const {
  const DeviceContextRef gpu(device_);
  gpu.call("trim its graph memory", &Driver::cuDeviceGraphMemTrim, gpu->device());
}

void Cuda::reset_persisting_l2() const {
  DeviceContextRef(device_).call("reset its persisting L2 cache", &Driver::cuCtxResetPersistingL2Cache);
}

void Cuda::flush_rdma_writes(RdmaScope scope, RdmaTarget) const {
  const int options = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
  if ((options & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) == 0)
    throw Error(errc::unsupported, "the host cannot flush RDMA writes to " + device_.name());
  DeviceContextRef(device_).call("flush its RDMA writes", &Driver::cuFlushGPUDirectRDMAWrites,
                                 CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                 scope == RdmaScope::owner ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
                                                           : CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
}

}  // namespace gantry
