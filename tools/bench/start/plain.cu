// The same as gantry.cu, with only the CUDA runtime.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>

__global__ void first_kernel() {}

int main() {
  first_kernel<<<1, 1>>>();
  if (cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) return 1;
  std::printf("%ld\n", std::chrono::steady_clock::now().time_since_epoch().count());
}
