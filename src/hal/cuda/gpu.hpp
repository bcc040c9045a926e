#pragma once

#include "hal/cuda/counters.hpp"
#include "hal/cuda/kernels.hpp"

namespace gantry::hal::cuda {

/// What all slices of a GPU share.
struct Gpu {
  Gpu(std::shared_ptr<const Driver> driver, int ordinal) : context(std::move(driver), ordinal) {}

  Context context;
  Counters counters{context};
  Kernels kernels{context};
  /// An idle stream that is queried for faults. Streams with work must not be queried while external code
  /// captures them.
  OwnedStream health_stream = create_stream(context);
};

/// A whole GPU, or a green context with some of its SMs.
struct Partition {
  std::shared_ptr<Gpu> gpu;
  std::shared_ptr<CUgreenCtx_st> green;  ///< Null for a whole GPU.
  CUcontext green_context = nullptr;
  int multiprocessors = 0;
};

std::shared_ptr<Device> make_device(Partition partition);
std::unique_ptr<Stream> make_stream(const Partition& partition, Priority priority);
std::unique_ptr<Event> make_event(std::shared_ptr<Gpu> gpu);
std::shared_ptr<Heap> make_heap(std::shared_ptr<Gpu> gpu, MemoryKind kind, std::uint64_t limit);

/// `device` must come from `make_device`.
const Context& get_context(const Device& device);
/// `heap` must come from `make_heap` with `MemoryKind::device`.
CUmemoryPool get_driver_pool(const Heap& heap);

ContextSettings read_settings(const Context& context);
void write_settings(const Context& context, const ContextSettings& settings);

}  // namespace gantry::hal::cuda
