#include "kernels.hpp"

namespace bench {
namespace {

template <int variant>
__global__ void add_kernel(Word* sum, Word value) {
  if (threadIdx.x == 0 && blockIdx.x == 0) atomicAdd(sum, value * (variant + 1));
}

__global__ void empty_kernel() {}

__device__ Word read_global_timer() {
  Word now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void spin_kernel(Word nanoseconds, Word* completion_flag, Word token) {
  for (const Word start = read_global_timer(); read_global_timer() - start < nanoseconds;) {
  }
  *static_cast<volatile Word*>(completion_flag) = token;
}

__global__ void increment_kernel(Word* block, Word* sum) { atomicAdd(sum, ++*block); }

template <std::size_t bytes>
__global__ void workload_kernel(const __grid_constant__ WorkloadArguments<bytes> arguments) {
  const Word start = read_global_timer();
  for (const Word nanoseconds = arguments.cell[1]; read_global_timer() - start < nanoseconds;) {
  }
  if (threadIdx.x != 0 || blockIdx.x != 0) return;
  if constexpr (bytes > sizeof(Word*)) {
    atomicAdd(arguments.cell, arguments.words[bytes / sizeof(Word) - 2]);
  } else {
    atomicAdd(arguments.cell, 1);
  }
}

using AddFunction = void (*)(Word*, Word);
const AddFunction add_kernels[add_variant_count] = {add_kernel<0>, add_kernel<1>, add_kernel<2>,
                                                    add_kernel<3>, add_kernel<4>};

}  // namespace

gantry::Kernel<Word*, Word> get_add_kernel(int variant) { return gantry::as_kernel(add_kernels[variant]); }
const void* get_add_symbol(int variant) { return reinterpret_cast<const void*>(add_kernels[variant]); }
void launch_baseline_add(cudaStream_t stream, Word* sum, Word value) {
  add_kernel<0><<<1, 32, 0, stream>>>(sum, value);
}

gantry::Kernel<> get_empty_kernel() { return gantry::as_kernel(empty_kernel); }
void launch_baseline_empty(cudaStream_t stream) { empty_kernel<<<1, 1, 0, stream>>>(); }

gantry::Kernel<Word, Word*, Word> get_spin_kernel() { return gantry::as_kernel(spin_kernel); }
void launch_baseline_spin(cudaStream_t stream, Word nanoseconds, Word* completion_flag, Word token) {
  spin_kernel<<<1, 1, 0, stream>>>(nanoseconds, completion_flag, token);
}

gantry::Kernel<Word*, Word*> get_increment_kernel() { return gantry::as_kernel(increment_kernel); }
void launch_baseline_increment(cudaStream_t stream, Word* block, Word* sum) {
  increment_kernel<<<1, 1, 0, stream>>>(block, sum);
}

template <std::size_t bytes>
gantry::Kernel<WorkloadArguments<bytes>> WorkloadKernel<bytes>::get() {
  return gantry::as_kernel(workload_kernel<bytes>);
}
template <std::size_t bytes>
void WorkloadKernel<bytes>::launch_baseline(cudaStream_t stream, unsigned block_count, unsigned thread_count,
                                            const WorkloadArguments<bytes>& arguments) {
  workload_kernel<bytes><<<block_count, thread_count, 0, stream>>>(arguments);
}
template struct WorkloadKernel<8>;
template struct WorkloadKernel<16>;
template struct WorkloadKernel<256>;
template struct WorkloadKernel<4096>;

}  // namespace bench
