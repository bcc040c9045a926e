#include "hal/cuda/counters.hpp"

#include <algorithm>

namespace gantry::hal::cuda {

Counters::~Counters() {
  const ScopedRelaxedCapture cu(context_);
  for (const Counter& slab : slabs_) {
    cu->cuMemFreeHost(slab.host);
    cu->cuMemFree(to_device_pointer(slab.graph_count));
  }
}

Counter Counters::acquire(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) add_slab(stream);
  const Counter counter = free_.back();
  free_.pop_back();
  return counter;
}

void Counters::release(Counter counter) {
  const std::scoped_lock lock(mutex_);
  free_.push_back(counter);
}

void Counters::add_slab(CUstream stream) {
  constexpr std::size_t count = 256;
  constexpr const char* action = "allocate completion counters";
  const ScopedRelaxedCapture cu(context_);

  void* host = nullptr;
  context_.check(cu->cuMemHostAlloc(&host, count * sizeof(Counter::Published),
                                    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
                 action);
  Counter& slab = slabs_.emplace_back(Counter{static_cast<Counter::Published*>(host)});
  std::fill_n(slab.host, count, Counter::Published{});

  CUdeviceptr device = 0;
  context_.check(cu->cuMemAlloc(&device, count * sizeof(Counter::Published::graph_markers)), action);
  slab.graph_count = reinterpret_cast<std::uint64_t*>(device);
  context_.check(cu->cuMemsetD8Async(device, 0, count * sizeof(Counter::Published::graph_markers), stream),
                 action);
  context_.check(cu->cuStreamSynchronize(stream), action);

  for (std::size_t index = 0; index < count; ++index)
    free_.push_back({slab.host + index, slab.graph_count + index * Counter::lane_count});
}

}  // namespace gantry::hal::cuda
