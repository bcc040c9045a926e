// The fake driver's device queries, modules and context-wide control.
#include "fake_driver.hpp"
#include "kernels/builtin.hpp"

#include <algorithm>

namespace fake_driver {
namespace {

void define_device_queries(Driver& driver) {
  DEFINE_FAKE(cuDriverGetVersion, [](State&, int* version) { *version = 13020; });
  DEFINE_FAKE(cuMemGetInfo, [](State& state, std::size_t* free, std::size_t* total) {
    const int gpu = state.get_current_gpu();
    *free = *total = *state.machine.gpus[gpu].memory;
    for (const auto& [data, allocation] : state.memory) *free -= allocation.gpu == gpu ? allocation.bytes : 0;
  });
  // Each format has a distinct width.
  DEFINE_FAKE(cuDeviceGetTexture1DLinearMaxWidth,
              [](State&, std::size_t* width, CUarray_format format, unsigned channels, CUdevice) {
                *width = 10 * format + channels;
              });
  DEFINE_FAKE(cuDeviceGetP2PAttribute,
              [](State& state, int* value, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to) {
                state.require(from != to, "a GPU is queried as its own peer", CUDA_ERROR_INVALID_DEVICE);
                const gantry::Connection& pair = state.machine.connection(from, to);
                const std::map<CUdevice_P2PAttribute, int> known{
                    {CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, pair.peer_access == true},
                    {CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, pair.atomics == true},
                    {CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK, pair.nvlinks > 0 ? 0 : 1}};
                if (!known.contains(attribute)) throw ApiError{CUDA_ERROR_INVALID_VALUE};
                *value = known.at(attribute);
              });
}

void define_context_control(Driver& driver) {
  DEFINE_FAKE(cuCtxSynchronize_v2, [](State& state, CUcontext context) { state.get_context_gpu(context); });
  DEFINE_FAKE(cuCtxResetPersistingL2Cache,
              [](State& state) { ++state.gpus[state.get_current_gpu()].l2_reset_count; });
  DEFINE_FAKE(cuFlushGPUDirectRDMAWrites,
              [](State& state, CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope scope) {
                state.gpus[state.get_current_gpu()].rdma_flushes.push_back(scope);
              });
  DEFINE_FAKE(cuDevicePrimaryCtxReset, [](State& state, CUdevice device) {
    const auto is_on_device = [&](const auto& entry) { return entry.second.gpu == device; };
    const auto will_be_freed = [&](const auto& entry) {
      return is_on_device(entry) && entry.second.kind < Kind::kernel;
    };
    state.require(std::ranges::none_of(state.objects, will_be_freed) &&
                      std::ranges::none_of(state.memory, is_on_device),
                  "a context is destroyed before its resources");
    state.gpus.at(device).settings = {};
    state.gpus.at(device).fault_state = FaultState::healthy;
    std::erase_if(state.access, [&](GpuPair pair) { return pair.first == device || pair.second == device; });
  });
}

// A GPU's default pool has the address of its `current_pool`.
void define_driver_memory(Driver& driver) {
  DEFINE_FAKE(cuDeviceGetDefaultMemPool, [](State& state, CUmemoryPool* pool, CUdevice device) {
    *pool = reinterpret_cast<CUmemoryPool>(&state.gpus.at(device).current_pool);
  });
  DEFINE_FAKE(cuDeviceGetMemPool, [](State& state, CUmemoryPool* pool, CUdevice device) {
    CUmemoryPool& current = state.gpus.at(device).current_pool;
    *pool = current != nullptr ? current : reinterpret_cast<CUmemoryPool>(&current);
  });
  DEFINE_FAKE(cuDeviceSetMemPool, [](State& state, CUdevice device, CUmemoryPool pool) {
    if (state.find(pool, Kind::pool).gpu != device) throw ApiError{CUDA_ERROR_INVALID_VALUE};
    state.gpus.at(device).current_pool = pool;
  });
  DEFINE_FAKE(cuDeviceGetGraphMemAttribute,
              [](State& state, CUdevice device, CUgraphMem_attribute attribute, void* value) {
                *static_cast<cuuint64_t*>(value) = state.gpus.at(device).graph_memory[attribute];
              });
  DEFINE_FAKE(cuDeviceSetGraphMemAttribute, [](State& state, CUdevice device, CUgraphMem_attribute attribute,
                                               void* value) {
    state.require(*static_cast<cuuint64_t*>(value) == 0 && (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH ||
                                                            attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH),
                  "graph memory is set, other than a peak to 0");
    state.gpus.at(device).graph_memory[attribute] = 0;
  });
  DEFINE_FAKE(cuDeviceGraphMemTrim, [](State& state, CUdevice device) {
    auto& counters = state.gpus.at(device).graph_memory;
    counters[CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] = counters[CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT];
  });
}

// Every module contains the SDK's built-in kernels; tests look up `gantry_fill`.
void define_modules(Driver& driver) {
  DEFINE_FAKE(cuLibraryGetModule, [](State& state, CUmodule*, CUlibrary library) {
    state.find(library, Kind::library);
    ++state.gpus[state.get_current_gpu()].module_count;
  });
  DEFINE_FAKE(cuKernelGetParamInfo,
              [](State& state, CUkernel kernel, std::size_t index, std::size_t* offset, std::size_t* size) {
                if (index > 0) throw ApiError{CUDA_ERROR_INVALID_VALUE};
                *offset = 0;
                const bool is_marker = state.find(kernel, Kind::kernel).name == "gantry_marker";
                *size = is_marker ? sizeof(gantry::kernels::MarkerArguments) : sizeof(gantry::kernels::Fill);
              });
  DEFINE_FAKE(cuOccupancyMaxActiveBlocksPerMultiprocessor,
              [](State& state, int* blocks, CUfunction function, int threads, std::size_t) {
                state.find_in_context(function, Kind::function);
                *blocks = 2048 / threads;
              });
  // A cluster on a slice is limited to two blocks.
  DEFINE_FAKE(cuOccupancyMaxActiveClusters,
              [](State& state, int* clusters, CUfunction kernel, const CUlaunchConfig* config) {
                state.find(kernel, Kind::kernel);
                const bool is_slice = state.find_in_context(config->hStream, Kind::stream).parent != nullptr;
                *clusters = is_slice && config->attrs[0].value.clusterDim.x > 2 ? 0 : 10;
              });
}

}  // namespace

void define_control(Driver& driver) {
  for (const auto define_functions :
       {define_device_queries, define_context_control, define_driver_memory, define_modules})
    define_functions(driver);
}

}  // namespace fake_driver
