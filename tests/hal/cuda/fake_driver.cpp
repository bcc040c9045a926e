// The fake driver's contexts, settings, green contexts, peer access and memory.
#include "fake_driver.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstring>

namespace fake_driver {
namespace {

std::recursive_mutex node_mutex;
std::condition_variable_any driver_released;
State* active_state = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

constexpr std::align_val_t alignment{256};
constexpr std::size_t max_peers = 8;

CUdeviceptr allocate(State& state, const Allocation& allocation) {
  state.require_no_capture();
  auto* data = static_cast<std::byte*>(operator new(allocation.bytes, alignment));
  std::memset(data, 0xa5, allocation.bytes);
  state.memory[data] = allocation;
  return reinterpret_cast<CUdeviceptr>(data);
}

void deallocate(State& state, CUdeviceptr address, int gpu, bool is_pooled = false) {
  state.require_no_capture();
  const auto found = state.memory.find(reinterpret_cast<std::byte*>(address));
  state.require(found != state.memory.end(), "memory is freed twice, or was never allocated");
  state.require(found->second.gpu == gpu && (found->second.pool != nullptr) == is_pooled,
                "memory is freed by the wrong call or context");
  operator delete(found->first, alignment);
  state.memory.erase(found);
}

void release_context(State& state, CUdevice device) {
  Gpu& gpu = state.gpus.at(device);
  state.require(gpu.retain_count > 0, "a context is released more often than retained");
  if (--gpu.retain_count > 0) return;
  if (!gpu.is_shared) {
    gpu.settings = {};
    std::erase_if(state.access, [&](GpuPair pair) { return pair.first == device || pair.second == device; });
  }
  const auto is_on_device = [&](const auto& entry) { return entry.second.gpu == device; };
  // A library may outlive a context, but its functions in that context do not.
  std::erase_if(state.objects, [&](const auto& entry) {
    return is_on_device(entry) && entry.second.kind == Kind::function;
  });
  state.require(
      std::ranges::none_of(state.objects, is_on_device) && std::ranges::none_of(state.memory, is_on_device),
      "a context is released before its resources");
}

void require_mappable(State& state, GpuPair pair) {
  state.require(
      pair.first != pair.second && state.machine.connection(pair.first, pair.second).peer_access == true,
      "peer access for an incapable pair", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  for (const int endpoint : {pair.first, pair.second}) {
    if (state.machine.gpus[endpoint].switch_nvlinks > 0) continue;
    std::set<int> peers{pair.first, pair.second};
    for (const auto& [from, to] : state.access) {
      if (from == endpoint || to == endpoint) peers.insert({from, to});
    }
    peers.erase(endpoint);
    state.require(peers.size() <= max_peers, "more than 8 peers", CUDA_ERROR_TOO_MANY_PEERS);
    // The application cannot detect other processes' mappings, so this is not a violation.
    if (peers.size() + state.gpus[endpoint].external_peer_count > max_peers)
      throw ApiError{CUDA_ERROR_TOO_MANY_PEERS};
  }
}

Settings& get_current_settings(State& state) { return state.gpus[state.get_current_gpu()].settings; }

std::size_t& get_limit(State& state, CUlimit limit) {
  auto& limits = get_current_settings(state).limits;
  if (!limits.contains(limit)) throw ApiError{CUDA_ERROR_UNSUPPORTED_LIMIT};
  return limits[limit];
}

void define_contexts(Driver& driver) {
  DEFINE_FAKE(cuGetErrorName, [](State&, CUresult, const char** name) { *name = "CUDA_ERROR"; });
  DEFINE_FAKE(cuGetErrorString, [](State&, CUresult, const char** text) { *text = "fake driver error"; });
  DEFINE_FAKE(cuDeviceGet, [](State& state, CUdevice* device, int ordinal) {
    state.require(ordinal >= 0 && ordinal < std::ssize(state.gpus), "no such GPU");
    *device = ordinal;
  });
  DEFINE_FAKE(
      cuDeviceGetAttribute, [](State& state, int* value, CUdevice_attribute attribute, CUdevice device) {
        std::map<CUdevice_attribute, int> known = state.attributes;
        known[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = state.machine.gpus.at(device).compute->major;
        known[CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = *state.machine.gpus.at(device).multiprocessors;
        state.require(known.contains(attribute), "an attribute that the fake driver does not implement");
        *value = known.at(attribute);
      });
  DEFINE_FAKE(cuDevicePrimaryCtxRetain, [](State& state, CUcontext* context, CUdevice device) {
    Gpu& gpu = state.gpus.at(device);
    if (gpu.is_exclusive) throw ApiError{CUDA_ERROR_DEVICE_UNAVAILABLE};
    ++gpu.retain_count;
    gpu.was_retained = true;
    *context = reinterpret_cast<CUcontext>(&gpu);
  });
  DEFINE_FAKE(cuDevicePrimaryCtxRelease,
              [](State& state, CUdevice device) { release_context(state, device); });
  DEFINE_FAKE(cuCtxGetCurrent, [](State&, CUcontext* context) { *context = get_current_context(); });
  DEFINE_FAKE(cuCtxSetCurrent, [](State& state, CUcontext context) {
    state.require(!state.objects.contains(context), "a green context is made current");
    get_current_context() = context;
  });
  DEFINE_FAKE(cuThreadExchangeStreamCaptureMode,
              [](State&, CUstreamCaptureMode* mode) { std::swap(capture_mode, *mode); });
}

void define_settings(Driver& driver) {
  DEFINE_FAKE(cuDevicePrimaryCtxGetState, [](State& state, CUdevice device, unsigned* flags, int* active) {
    const Gpu& gpu = state.gpus.at(device);
    *flags = gpu.settings.flags;
    *active = gpu.retain_count > 0 || gpu.is_shared;
  });
  DEFINE_FAKE(cuDevicePrimaryCtxSetFlags, [](State& state, CUdevice device, unsigned flags) {
    state.require((flags & CU_CTX_MAP_HOST) == 0, "the flag for mapped host memory is set");
    state.gpus.at(device).settings.flags = flags | CU_CTX_MAP_HOST;
  });
  DEFINE_FAKE(cuCtxGetLimit,
              [](State& state, std::size_t* value, CUlimit limit) { *value = get_limit(state, limit); });
  DEFINE_FAKE(cuCtxSetLimit, [](State& state, CUlimit limit, std::size_t value) {
    get_limit(state, limit) = std::min((value + 15) / 16 * 16, state.gpus[state.get_current_gpu()].max_limit);
  });
  DEFINE_FAKE(cuCtxGetCacheConfig,
              [](State& state, CUfunc_cache* cache) { *cache = get_current_settings(state).cache; });
  DEFINE_FAKE(cuCtxSetCacheConfig,
              [](State& state, CUfunc_cache cache) { get_current_settings(state).cache = cache; });
  // Banks have a fixed size, so setting it does nothing.
  DEFINE_FAKE(cuCtxGetSharedMemConfig, [](State& state, CUsharedconfig* bank) {
    state.get_current_gpu();
    *bank = CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE;
  });
  DEFINE_FAKE(cuCtxSetSharedMemConfig, [](State& state, CUsharedconfig) { state.get_current_gpu(); });
}

// A resource stores its GPU's ordinal in `_internal_padding`.
void define_slices(Driver& driver) {
  DEFINE_FAKE(cuDeviceGetDevResource,
              [](State& state, CUdevice device, CUdevResource* whole, CUdevResourceType type) {
                const gantry::PhysicalDevice& gpu = state.machine.gpus.at(device);
                *whole = {.type = type};
                whole->_internal_padding[0] = static_cast<unsigned char>(device);
                whole->sm.smCount = *gpu.multiprocessors;
                whole->sm.minSmPartitionSize = gpu.compute->major >= 9 ? 8 : 4;
                whole->sm.smCoscheduledAlignment = gpu.compute->major >= 9 ? 8 : 2;
              });
  DEFINE_FAKE(cuDevSmResourceSplitByCount, [](State&, CUdevResource* partitions, unsigned* count,
                                              const CUdevResource* whole, CUdevResource*, unsigned,
                                              unsigned min_count) {
    const unsigned step = whole->sm.smCoscheduledAlignment;
    CUdevResource partition = *whole;
    partition.sm.smCount = std::max((min_count + step - 1) / step * step, whole->sm.minSmPartitionSize);
    *count = std::min(*count, whole->sm.smCount / partition.sm.smCount);
    std::fill_n(partitions, *count, partition);
  });
  DEFINE_FAKE(cuDevResourceGenerateDesc,
              [](State& state, CUdevResourceDesc* created, CUdevResource* partition, unsigned) {
                state.create(created, {.kind = Kind::resource, .number = partition->_internal_padding[0]});
              });
  DEFINE_FAKE(cuGreenCtxCreate, [](State& state, CUgreenCtx* created, CUdevResourceDesc partition,
                                   CUdevice device, unsigned flags) {
    state.require(flags == CU_GREEN_CTX_DEFAULT_STREAM, "a green context lacks its required flag");
    state.require(state.find(partition, Kind::resource).number == device, "a resource of another GPU");
    state.create(created, {Kind::green, device});
  });
  DEFINE_FAKE(cuCtxFromGreenCtx, [](State& state, CUcontext* context, CUgreenCtx green) {
    state.find(green, Kind::green);
    *context = reinterpret_cast<CUcontext>(green);
  });
  DEFINE_FAKE(cuGreenCtxDestroy, [](State& state, CUgreenCtx green) {
    state.require(
        std::ranges::none_of(state.objects, [&](const auto& entry) { return entry.second.parent == green; }),
        "a green context is destroyed before its streams");
    state.destroy(green, Kind::green);
  });
}

void define_peers(Driver& driver) {
  DEFINE_FAKE(cuCtxEnablePeerAccess, [](State& state, CUcontext peer, unsigned) {
    const GpuPair pair{state.get_current_gpu(), state.get_context_gpu(peer)};
    // This call is the only way to detect that external code has enabled it.
    if (state.external_access.contains(pair)) throw ApiError{CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED};
    state.require(!state.access.contains(pair), "peer access is enabled twice",
                  CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    require_mappable(state, pair);
    state.access.insert(pair);
  });
  DEFINE_FAKE(cuCtxDisablePeerAccess, [](State& state, CUcontext peer) {
    const GpuPair pair{state.get_current_gpu(true), state.get_context_gpu(peer)};
    state.require(!state.external_access.contains(pair), "external code's peer access is disabled");
    state.require(state.access.erase(pair) == 1, "absent peer access is disabled",
                  CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  });
  DEFINE_FAKE(cuMemPoolSetAccess,
              [](State& state, CUmemoryPool handle, const CUmemAccessDesc* list, std::size_t count) {
                Object& pool = state.find(handle, Kind::pool);
                for (const CUmemAccessDesc* entry = list; entry != list + count; ++entry) {
                  const GpuPair pair{entry->location.id, pool.gpu};
                  if (entry->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) {
                    state.require(pair.first != pool.gpu, "a revoke list names the owner");
                    pool.enabled_peers.erase(pair.first);
                  } else if (pair.first != pool.gpu) {
                    require_mappable(state, pair);
                    pool.enabled_peers.insert(pair.first);
                    if (state.on_pool_access_enabled) state.on_pool_access_enabled(pair);
                  }
                }
              });
}

void define_memory(Driver& driver) {
  DEFINE_FAKE(cuMemAlloc, [](State& state, CUdeviceptr* data, std::size_t bytes) {
    *data = allocate(state, {bytes, state.get_current_gpu()});
  });
  DEFINE_FAKE(cuMemFree, [](State& state, CUdeviceptr data) {
    const int gpu = state.get_current_gpu(true);
    if (data != 0) deallocate(state, data, gpu);
  });
  DEFINE_FAKE(cuMemHostAlloc, [](State& state, void** data, std::size_t bytes, unsigned flags) {
    state.get_current_gpu();
    state.require((flags & CU_MEMHOSTALLOC_PORTABLE) != 0, "memory is pinned for one context only");
    *data = reinterpret_cast<void*>(allocate(state, {bytes}));
  });
  DEFINE_FAKE(cuMemFreeHost, [](State& state, void* data) {
    state.get_current_gpu(true);
    deallocate(state, reinterpret_cast<CUdeviceptr>(data), -1);
  });
  DEFINE_FAKE(cuMemPoolCreate, [](State& state, CUmemoryPool* pool, const CUmemPoolProps* properties) {
    state.require(properties->location.id == state.get_current_gpu(),
                  "a pool is created in another GPU's context");
    state.create(pool, {Kind::pool, properties->location.id});
  });
  DEFINE_FAKE(cuMemPoolDestroy, [](State& state, CUmemoryPool pool) {
    state.require(state.find(pool, Kind::pool).enabled_peers.empty(),
                  "a pool is destroyed with peer access enabled");
    state.destroy(pool, Kind::pool);
  });
  DEFINE_FAKE(cuMemPoolSetAttribute, [](State& state, CUmemoryPool pool, CUmemPool_attribute, void*) {
    state.find(pool, Kind::pool);
  });
  DEFINE_FAKE(cuMemPoolTrimTo,
              [](State& state, CUmemoryPool pool, std::size_t) { state.find(pool, Kind::pool); });
  DEFINE_FAKE(cuMemPoolGetAttribute, [](State& state, CUmemoryPool pool, CUmemPool_attribute, void* value) {
    state.find(pool, Kind::pool);
    cuuint64_t bytes = 0;
    for (const auto& [data, allocation] : state.memory)
      bytes += allocation.pool == pool ? allocation.bytes : 0;
    *static_cast<cuuint64_t*>(value) = bytes;
  });
  DEFINE_FAKE(cuMemAllocFromPoolAsync,
              [](State& state, CUdeviceptr* data, std::size_t bytes, CUmemoryPool pool, CUstream stream) {
                state.find_in_context(stream, Kind::stream);
                *data = allocate(state, {bytes, state.find(pool, Kind::pool).gpu, pool});
              });
  DEFINE_FAKE(cuMemFreeAsync, [](State& state, CUdeviceptr data, CUstream stream) {
    deallocate(state, data, state.find_in_context(stream, Kind::stream, true).gpu, true);
  });
}

}  // namespace

CUcontext& get_current_context() {
  thread_local CUcontext context = nullptr;
  return context;
}

CUresult run_api_call(const char* function, const std::function<void(State&)>& body) {
  std::unique_lock lock(node_mutex);
  if (const auto hook = active_state != nullptr ? active_state->before_call : nullptr) {
    lock.unlock();
    hook(function);
    lock.lock();
  }
  if (active_state == nullptr) return CUDA_ERROR_DEINITIALIZED;
  active_state->calls.emplace_back(function);
  if (active_state->injected_errors.contains(function)) return active_state->injected_errors.at(function);
  try {
    body(*active_state);
  } catch (const ApiError& error) {
    return error.result;
  }
  return CUDA_SUCCESS;
}

std::size_t State::count_calls(const std::string& function) const {
  return std::ranges::count(calls, function);
}

std::vector<std::string> State::list_leaks() const {
  constexpr std::array kind_names{"a stream", "an event",           "a pool", "a green context", "a library",
                                  "a graph",  "an executable graph"};
  std::vector<std::string> found;
  for (const auto& [handle, object] : objects) {
    if (const auto kind = static_cast<std::size_t>(object.kind); kind < kind_names.size())
      found.emplace_back(kind_names[kind]);
  }
  for (const auto& [data, allocation] : memory) found.push_back(std::to_string(allocation.bytes) + " bytes");
  for (const Gpu& gpu : gpus) found.insert(found.end(), gpu.retain_count, "a context retain");
  return found;
}

void State::require(bool condition, const char* violation, CUresult result) {
  if (condition) return;
  violations.push_back(calls.back() + ": " + violation);
  throw ApiError{result};
}

void State::require_no_capture() {
  require(!is_capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, "a capture is invalidated",
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

int State::get_context_gpu(CUcontext context) {
  const auto found = std::ranges::find_if(gpus, [&](const Gpu& gpu) { return Handle{&gpu} == context; });
  require(found != gpus.end() && found->retain_count > 0, "no context, or one that is not retained",
          CUDA_ERROR_INVALID_CONTEXT);
  return static_cast<int>(found - gpus.begin());
}

int State::get_current_gpu(bool is_release) {
  const int gpu = get_context_gpu(get_current_context());
  if (!is_release && gpus[gpu].fault_state == FaultState::reported)
    throw ApiError{CUDA_ERROR_ILLEGAL_ADDRESS};
  return gpu;
}

Object& State::find(Handle handle, Kind kind) {
  const auto found = objects.find(handle);
  require(found != objects.end() && found->second.kind == kind, "a handle is destroyed, or was never created",
          CUDA_ERROR_INVALID_HANDLE);
  return found->second;
}

Object& State::find_in_context(Handle handle, Kind kind, bool is_release) {
  Object& object = find(handle, kind);
  require(object.gpu == get_current_gpu(is_release), "another GPU's context is current",
          CUDA_ERROR_INVALID_CONTEXT);
  return object;
}

void State::destroy(Handle handle, Kind kind) {
  find(handle, kind);
  std::erase_if(objects,
                [&](const auto& entry) { return entry.first == handle || entry.second.parent == handle; });
}

Node::Node(gantry::Machine machine) : state_(std::make_unique<State>()) {
  state_->gpus.resize(machine.gpus.size());
  state_->machine = std::move(machine);
  const std::scoped_lock lock(node_mutex);
  active_state = state_.get();
}

Node::~Node() {
  CHECK(wait_for_driver_release());
  const std::scoped_lock lock(node_mutex);
  CHECK(state_->violations == std::vector<std::string>{});
  CHECK(state_->list_leaks() == std::vector<std::string>{});
  active_state = nullptr;
  get_current_context() = nullptr;
}

std::shared_ptr<const Driver> Node::driver() const {
  static const Driver table = [] {
    Driver created;
    for (const auto define_functions : {define_contexts, define_settings, define_slices, define_peers,
                                        define_memory, define_work, define_control, define_queries})
      define_functions(created);
    return created;
  }();
  ++(*this)->driver_ref_count;
  return {&table, [state = state_.get()](const Driver*) {
            const std::scoped_lock lock(node_mutex);
            if (active_state == state) --active_state->driver_ref_count;
            driver_released.notify_all();
          }};
}

bool Node::wait_for_driver_release() const {
  std::unique_lock lock(node_mutex);
  return driver_released.wait_for(lock, std::chrono::seconds(20),
                                  [this] { return state_->driver_ref_count == 0; });
}

Node::Locked Node::operator->() const { return {std::unique_lock(node_mutex), state_.get()}; }

}  // namespace fake_driver
