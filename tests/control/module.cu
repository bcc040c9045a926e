// The kernels that the tests load at run time.
#include <cooperative_groups.h>

namespace groups = cooperative_groups;

extern "C" __global__ void put(unsigned* target, unsigned value) { *target = value; }

extern "C" __global__ void __launch_bounds__(96) count_up(unsigned* values, unsigned count) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] = index + 1;
}

/// Hashes the last of `words` dynamic shared words into `*sum`, through 1 KiB of static shared memory.
extern "C" __global__ void fold_shared(unsigned* sum, unsigned words, unsigned first) {
  extern __shared__ unsigned dynamic[];
  __shared__ volatile unsigned fixed[256];
  for (unsigned index = threadIdx.x; index < words; index += blockDim.x) dynamic[index] = first + index;
  __syncthreads();
  if (threadIdx.x != 0) return;
  fixed[first % 256] = dynamic[words - 1];
  *sum = *sum * 31 + fixed[first % 256];
}

/// Each block sums the values that all blocks have written to `slots`.
extern "C" __global__ void sum_grid(unsigned* slots, unsigned* sums, unsigned first) {
  if (threadIdx.x == 0) slots[blockIdx.x] = first + blockIdx.x;
  groups::this_grid().sync();
  if (threadIdx.x != 0) return;
  unsigned sum = 0;
  for (unsigned block = 0; block < gridDim.x; ++block) sum += slots[block];
  sums[blockIdx.x] = sum;
}

extern "C" __global__ void record_sm_id(unsigned* is_sm_used) {
  unsigned id = 0;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  is_sm_used[id] = 1;
  __nanosleep(5000);
}

#if __CUDA_ARCH__ >= 900
/// Each block reads the index of the next block in its cluster, from that block's shared memory.
__device__ void read_next_block_index(unsigned* next) {
  __shared__ unsigned block_index;
  const groups::cluster_group cluster = groups::this_cluster();
  if (threadIdx.x == 0) block_index = blockIdx.x;
  cluster.sync();
  if (threadIdx.x == 0)
    next[blockIdx.x] =
        *cluster.map_shared_rank(&block_index, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
}

extern "C" __global__ void next_in_cluster(unsigned* next) { read_next_block_index(next); }
extern "C" __global__ void __cluster_dims__(2, 1, 1) next_in_pair(unsigned* next) {
  read_next_block_index(next);
}
#endif
