// Kernels that write `value` to `*target` after `delay_ns`: directly, after the programmatic launch trigger,
// or from a child grid.
#include <cstdint>

using std::uint64_t;

namespace {

__device__ uint64_t read_global_timer() {
  uint64_t nanoseconds = 0;  // NOLINT(misc-const-correctness): the instruction writes it.
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__device__ bool is_first_thread() { return blockIdx.x == 0 && threadIdx.x == 0; }

__device__ void store_after_delay(volatile uint64_t* target, uint64_t value, uint64_t delay_ns) {
  for (const uint64_t start = read_global_timer(); read_global_timer() - start < delay_ns;) {
  }
  if (is_first_thread()) *target = value;
}

}  // namespace

extern "C" __global__ void store_directly(uint64_t* target, uint64_t value, uint64_t delay_ns) {
  store_after_delay(target, value, delay_ns);
}

extern "C" __global__ void store_after_trigger(uint64_t* target, uint64_t value, uint64_t delay_ns) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  store_after_delay(target, value, delay_ns);
}

extern "C" __global__ void store_from_child(uint64_t* target, uint64_t value, uint64_t delay_ns) {
#ifdef __CUDA_ARCH__
  if (is_first_thread()) store_directly<<<1, 1, 0, cudaStreamFireAndForget>>>(target, value, delay_ns);
#endif
}

extern "C" __global__ void store_from_tail_launch(uint64_t* target, uint64_t value, uint64_t delay_ns) {
#ifdef __CUDA_ARCH__
  if (is_first_thread()) store_directly<<<1, 1, 0, cudaStreamTailLaunch>>>(target, value, delay_ns);
#endif
}
