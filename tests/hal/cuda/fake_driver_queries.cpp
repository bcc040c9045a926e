// The fake driver's queries about pointers, access flags and stream capture.
#include "fake_driver.hpp"

namespace fake_driver {
namespace {

/// The allocation that contains `address`, or null.
const std::pair<std::byte* const, Allocation>* find_allocation(const State& state, CUdeviceptr address) {
  const auto after = state.memory.upper_bound(reinterpret_cast<std::byte*>(address));
  if (after == state.memory.begin()) return nullptr;
  const auto& entry = *std::prev(after);
  return address - reinterpret_cast<CUdeviceptr>(entry.first) < entry.second.bytes ? &entry : nullptr;
}

struct Mapping {
  CUdeviceptr base;
  std::size_t bytes;
  std::map<int, CUmemAccess_flags> flags;
};

/// Fails the call unless `address` is in VMM memory.
Mapping get_mapping(const State& state, CUdeviceptr address) {
  const auto* entry = find_allocation(state, address);
  if (entry == nullptr || entry->second.mappings.empty()) throw ApiError{CUDA_ERROR_INVALID_VALUE};
  const auto start = reinterpret_cast<CUdeviceptr>(entry->first);
  const std::size_t bytes = entry->second.bytes / entry->second.mappings.size();
  const std::size_t index = (address - start) / bytes;
  return {start + index * bytes, bytes, entry->second.mappings[index]};
}

void get_pointer_attributes(State& state, unsigned count, CUpointer_attribute* attributes, void** values,
                            CUdeviceptr address) {
  const auto* entry = find_allocation(state, address);
  if (entry == nullptr) return;
  const Allocation& allocation = entry->second;
  const bool is_pinned = allocation.gpu < 0;
  for (unsigned index = 0; index < count; ++index) {
    const auto store = [&]<class T>(CUpointer_attribute attribute, T value) {
      if (attributes[index] == attribute) *static_cast<T*>(values[index]) = value;
    };
    store(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, unsigned{is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    store(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, is_pinned ? 0 : allocation.gpu);
    store(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, static_cast<CUmemoryPool>(const_cast<void*>(allocation.pool)));
    store(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
    store(CU_POINTER_ATTRIBUTE_HOST_POINTER, is_pinned ? address : 0);
  }
}

}  // namespace

void define_queries(Driver& driver) {
  DEFINE_FAKE(cuPointerGetAttributes,
              [](State& state, auto... arguments) { get_pointer_attributes(state, arguments...); });
  DEFINE_FAKE(cuMemPoolGetAccess,
              [](State& state, CUmemAccess_flags* flags, CUmemoryPool handle, CUmemLocation* location) {
                const Object& pool = state.find(handle, Kind::pool);
                const bool has_access = pool.gpu == location->id || pool.enabled_peers.contains(location->id);
                *flags = has_access ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
              });
  DEFINE_FAKE(cuMemGetAccess,
              [](State& state, unsigned long long* flags, const CUmemLocation* location,
                 CUdeviceptr address) { *flags = get_mapping(state, address).flags[location->id]; });
  DEFINE_FAKE(cuMemGetAddressRange,
              [](State& state, CUdeviceptr* base, std::size_t* bytes, CUdeviceptr address) {
                const Mapping mapping = get_mapping(state, address);
                *base = mapping.base;
                *bytes = mapping.bytes;
              });
  DEFINE_FAKE(cuMemRetainAllocationHandle,
              [](State& state, CUmemGenericAllocationHandle* handle, void* data) {
                *handle = get_mapping(state, reinterpret_cast<CUdeviceptr>(data)).base;
              });
  DEFINE_FAKE(cuMemRelease,
              [](State& state, CUmemGenericAllocationHandle handle) { get_mapping(state, handle); });
  DEFINE_FAKE(cuStreamIsCapturing, [](State& state, CUstream stream, CUstreamCaptureStatus* status) {
    state.find_in_context(stream, Kind::stream);
    *status = state.captured_streams.contains(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                      : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

}  // namespace fake_driver
