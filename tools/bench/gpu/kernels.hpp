#pragma once

#include <gantry/kernel.hpp>

#include <cuda.h>
#include <cuda_runtime_api.h>

// The benchmark's kernels, for Gantry and for the baselines. Only kernels.cu needs nvcc.
namespace bench {

using Word = unsigned long long;

constexpr int add_variant_count = 5;

/// Adds `value * (variant + 1)` to `*sum`, from one thread.
gantry::Kernel<Word*, Word> get_add_kernel(int variant = 0);
const void* get_add_symbol(int variant = 0);
void launch_baseline_add(cudaStream_t stream, Word* sum, Word value);

gantry::Kernel<> get_empty_kernel();
void launch_baseline_empty(cudaStream_t stream);

/// Spins for `nanoseconds`, and then sets `*completion_flag` to `token`.
gantry::Kernel<Word, Word*, Word> get_spin_kernel();
void launch_baseline_spin(cudaStream_t stream, Word nanoseconds, Word* completion_flag, Word token);

/// Increments `*block` and adds the result to `*sum`, so a block that was not zeroed changes the sum.
gantry::Kernel<Word*, Word*> get_increment_kernel();
void launch_baseline_increment(cudaStream_t stream, Word* block, Word* sum);

/// Arguments of the `wide` cases' kernel, which spins for `cell[1]` nanoseconds and then adds the last of
/// `words` to `cell[0]`.
template <std::size_t bytes>
struct WorkloadArguments {
  Word* cell;
  Word words[bytes / sizeof(Word) - 1];
};
/// Without `words`, the kernel adds 1.
template <>
struct WorkloadArguments<sizeof(Word*)> {
  Word* cell;
};
template <std::size_t bytes>
struct WorkloadKernel {
  static gantry::Kernel<WorkloadArguments<bytes>> get();
  static void launch_baseline(cudaStream_t stream, unsigned block_count, unsigned thread_count,
                              const WorkloadArguments<bytes>& arguments);
};

}  // namespace bench
