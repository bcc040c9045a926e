#include "kernels.hpp"

#include <atomic>
#include <cassert>
#include <thread>

namespace kernels {
namespace body {

using gantry::Thread;

GANTRY_PORTABLE void hash_combine(Thread thread, Word* hash, Word value) {
  if (thread.x == 0) *hash = compute_hash(*hash, value + thread.size_x);
}
GANTRY_PORTABLE void hash_combine_mixed(Thread thread, char a, Word* hash, double b, short c) {
  hash_combine(thread, hash, a + static_cast<Word>(b) + c);
}
GANTRY_PORTABLE void hash_combine_wide(Thread thread, WideArguments wide, Word* hash) {
  hash_combine(thread, hash, wide.tag + wide.values[0] + wide.values[39]);
}
GANTRY_PORTABLE void hash_combine_from(Thread thread, const Word* value, Word* hash) {
  if (thread.x == 0) hash_combine(thread, hash, *value);
}
GANTRY_PORTABLE void hash_combine_indirect(Thread thread, IndirectArguments indirect) {
  hash_combine(thread, indirect.hash, indirect.value);
}
GANTRY_PORTABLE void noop(Thread) {}
GANTRY_PORTABLE void increment(Thread thread, Word* values, std::size_t count) {
  if (thread.x < count) ++values[thread.x];
}

GANTRY_PORTABLE void wait_for_flag(Thread thread, const int* flag) {
#ifdef __CUDA_ARCH__
  constexpr long long timeout_cycles = 40'000'000'000;  // A failing test must not hang the GPU.
  for (const long long start = clock64(); threadIdx.x == 0 && *static_cast<const volatile int*>(flag) == 0 &&
                                          clock64() - start < timeout_cycles;)
    __nanosleep(2000);
  __syncthreads();
#else
  while (thread.x == 0 && std::atomic_ref(*const_cast<int*>(flag)) == 0)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
#endif
}

__global__ void store(Word* target, Word value) { *target = value; }
__global__ void hash_combine_global(Word* hash, Word value) { *hash = compute_hash(*hash, value); }
__global__ void fail_assertion(int zero) { assert(zero != 0); }

__global__ void record_sm_id(int* is_sm_used) {
  unsigned id = 0;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  is_sm_used[id] = 1;
  __nanosleep(5000);
}

}  // namespace body

using gantry::as_kernel;
using gantry::portable;

gantry::Kernel<Word*, Word> hash_combine() { return as_kernel(portable<body::hash_combine>); }
gantry::Kernel<char, Word*, double, short> hash_combine_mixed() {
  return as_kernel(portable<body::hash_combine_mixed>);
}
gantry::Kernel<WideArguments, Word*> hash_combine_wide() {
  return as_kernel(portable<body::hash_combine_wide>);
}
gantry::Kernel<const Word*, Word*> hash_combine_from() {
  return as_kernel(portable<body::hash_combine_from>);
}
gantry::Kernel<IndirectArguments> hash_combine_indirect() {
  return as_kernel(portable<body::hash_combine_indirect>);
}
gantry::Kernel<> noop() { return as_kernel(portable<body::noop>); }
gantry::Kernel<Word*, std::size_t> increment() { return as_kernel(portable<body::increment>); }
gantry::Kernel<const int*> wait_for_flag() { return as_kernel(portable<body::wait_for_flag>); }
gantry::Kernel<Word*, Word> global_store() { return as_kernel(body::store); }
gantry::Kernel<int*> record_sm_id() { return as_kernel(body::record_sm_id); }
gantry::Kernel<int> fail_assertion() { return as_kernel(body::fail_assertion); }

void launch_hash_combine(gantry::CudaStream stream, Word* hash, Word value) {
  body::hash_combine_global<<<1, 1, 0, stream>>>(hash, value);
}

}  // namespace kernels
