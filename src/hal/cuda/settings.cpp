#include "hal/cuda/gpu.hpp"

#include <algorithm>

namespace gantry::hal::cuda {
namespace {

template <class Value, class CudaValue, std::size_t size>
using EnumMap = std::array<std::pair<Value, CudaValue>, size>;

constexpr EnumMap<Limit, CUlimit, 7> limits{{
    {Limit::stack, CU_LIMIT_STACK_SIZE},
    {Limit::malloc_heap, CU_LIMIT_MALLOC_HEAP_SIZE},
    {Limit::printf_fifo, CU_LIMIT_PRINTF_FIFO_SIZE},
    {Limit::persisting_l2, CU_LIMIT_PERSISTING_L2_CACHE_SIZE},
    {Limit::l2_fetch, CU_LIMIT_MAX_L2_FETCH_GRANULARITY},
    {Limit::pending_launches, CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT},
    {Limit::sync_depth, CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH},
}};

constexpr EnumMap<Cache, CUfunc_cache, 4> caches{{
    {Cache::none, CU_FUNC_CACHE_PREFER_NONE},
    {Cache::prefer_shared, CU_FUNC_CACHE_PREFER_SHARED},
    {Cache::prefer_l1, CU_FUNC_CACHE_PREFER_L1},
    {Cache::prefer_equal, CU_FUNC_CACHE_PREFER_EQUAL},
}};

constexpr EnumMap<Schedule, unsigned, 4> schedules{{
    {Schedule::automatic, CU_CTX_SCHED_AUTO},
    {Schedule::spin, CU_CTX_SCHED_SPIN},
    {Schedule::yield, CU_CTX_SCHED_YIELD},
    {Schedule::blocking, CU_CTX_SCHED_BLOCKING_SYNC},
}};

template <class Value, class CudaValue, std::size_t size>
CudaValue to_cuda(const EnumMap<Value, CudaValue, size>& map, Value value) {
  return std::ranges::find(map, value, &std::pair<Value, CudaValue>::first)->second;
}

template <class Value, class CudaValue, std::size_t size>
std::optional<Value> from_cuda(const EnumMap<Value, CudaValue, size>& map, CudaValue value) {
  const auto found = std::ranges::find(map, value, &std::pair<Value, CudaValue>::second);
  return found == map.end() ? std::nullopt : std::optional(found->first);
}

unsigned get_flags(const Context& context) {
  unsigned flags = 0;
  int active = 0;
  context.check(context.driver().cuDevicePrimaryCtxGetState(context.device(), &flags, &active),
                "report its flags");
  return flags;
}

}  // namespace

ContextSettings read_settings(const Context& context) {
  const ScopedContext cu(context);
  ContextSettings settings;
  CUfunc_cache cache{};
  context.check(cu->cuCtxGetCacheConfig(&cache), "report its cache preference");
  settings.cache = from_cuda(caches, cache);
  settings.schedule = from_cuda(schedules, get_flags(context) & CU_CTX_SCHED_MASK);

  for (const auto& [limit, code] : limits) {
    std::size_t value = 0;
    if (cu->cuCtxGetLimit(&value, code) == CUDA_SUCCESS) settings.limits[limit] = value;
  }
  if (CUsharedconfig bank{}; cu->cuCtxGetSharedMemConfig(&bank) == CUDA_SUCCESS) {
    settings.limits[Limit::shared_bank] = bank == CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE ? 8 : 4;
  }
  return settings;
}

void write_settings(const Context& context, const ContextSettings& settings) {
  const ScopedContext cu(context);
  if (settings.cache)
    context.check(cu->cuCtxSetCacheConfig(to_cuda(caches, *settings.cache)), "set its cache preference");
  if (settings.schedule) {
    // The driver reports `CU_CTX_MAP_HOST`, but rejects it as an input.
    const unsigned other_flags = get_flags(context) & ~unsigned{CU_CTX_SCHED_MASK | CU_CTX_MAP_HOST};
    context.check(cu->cuDevicePrimaryCtxSetFlags(context.device(),
                                                 other_flags | to_cuda(schedules, *settings.schedule)),
                  "set its schedule");
  }
  for (const auto& [limit, value] : settings.limits) {
    const CUsharedconfig bank =
        value == 8 ? CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE : CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE;
    context.check(limit == Limit::shared_bank ? cu->cuCtxSetSharedMemConfig(bank)
                                              : cu->cuCtxSetLimit(to_cuda(limits, limit), value),
                  "set the limit");
  }
}

}  // namespace gantry::hal::cuda
