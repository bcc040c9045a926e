#include "builtin.hpp"
#include "probe.hpp"

namespace {

using std::size_t;

__device__ size_t get_thread_index() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ size_t get_thread_count() { return size_t{gridDim.x} * blockDim.x; }
__device__ size_t get_address(const void* pointer) { return reinterpret_cast<size_t>(pointer); }

template <class Word>
__device__ void copy_words(const gantry::kernels::CopyRows& copy, size_t first, size_t stride) {
  const size_t width = copy.bytes / sizeof(Word);
  for (size_t index = first; index < width * copy.rows; index += stride) {
    const size_t row = copy.rows == 1 ? 0 : index / width;
    const size_t column = index - row * width;
    reinterpret_cast<Word*>(copy.to + row * copy.to_pitch)[column] =
        reinterpret_cast<const Word*>(copy.from + row * copy.from_pitch)[column];
  }
}

// Copies with the widest word that the alignment of every row's address and size allows.
__device__ void copy_vectorized(const gantry::kernels::CopyRows& copy, size_t first, size_t stride) {
  const size_t bits =
      get_address(copy.to) | get_address(copy.from) | copy.bytes | copy.to_pitch | copy.from_pitch;
  if (bits % 16 == 0) {
    copy_words<uint4>(copy, first, stride);
  } else if (bits % 4 == 0) {
    copy_words<unsigned>(copy, first, stride);
  } else {
    copy_words<unsigned char>(copy, first, stride);
  }
}

struct SystemAdd {
  __device__ void operator()(std::uint64_t* word, std::uint64_t value) const {
    atomicAdd_system(reinterpret_cast<unsigned long long*>(word), value);
  }
};

}  // namespace

extern "C" __global__ void gantry_fill(const __grid_constant__ gantry::kernels::Fill fill) {
  const size_t to_boundary = (16 - get_address(fill.to) % 16) % 16;
  const size_t head = to_boundary < fill.bytes ? to_boundary : fill.bytes;
  const size_t words = (fill.bytes - head) / 16;
  const uint4 word = *reinterpret_cast<const uint4*>(fill.pattern);
  for (size_t index = get_thread_index(); index < words; index += get_thread_count()) {
    reinterpret_cast<uint4*>(fill.to + head)[index] = word;
  }
  for (size_t index = get_thread_index(); index < fill.bytes - words * 16; index += get_thread_count()) {
    std::byte* edge = fill.to + (index < head ? index : index + words * 16);
    *edge = fill.pattern[get_address(edge) % 16];
  }
}

extern "C" __global__ void gantry_copy_rows(gantry::kernels::CopyRows copy) {
  copy_vectorized(copy, get_thread_index(), get_thread_count());
}

extern "C" __global__ void gantry_copy_pieces(gantry::kernels::CopyPieces copy) {
  __shared__ gantry::kernels::Piece piece;  // The table is across PCIe, so only one thread reads it.
  for (size_t index = blockIdx.x; index < copy.count; index += gridDim.x) {
    if (threadIdx.x == 0) piece = copy.table[index];
    __syncthreads();
    copy_vectorized({piece.to, piece.from, piece.bytes, 1, 0, 0}, threadIdx.x, blockDim.x);
    __syncthreads();
  }
}

extern "C" __global__ void gantry_probe(gantry::kernels::Probe probe) {
  for (size_t index = get_thread_index(); index < probe.count; index += get_thread_count())
    gantry::kernels::run_probe_element(probe, index, SystemAdd{});
}

extern "C" __global__ void gantry_marker(gantry::kernels::MarkerArguments marker) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();  // Programmatic dependent launch: predecessors may still be running.
#endif
  const std::uint64_t count = *static_cast<volatile std::uint64_t*>(marker.count) + 1;
  *marker.count = count;
  __threadfence_system();
  *static_cast<volatile std::uint64_t*>(marker.published) = count;
}
