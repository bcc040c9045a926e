#pragma once

#include <cstddef>
#include <cstdint>

// The arguments of the SDK's own kernels. Each kernel takes one of these and suits any 1D shape.
namespace gantry::kernels {

/// The byte at address `a` becomes `pattern[a % 16]`.
struct Fill {
  std::byte* to;
  std::size_t bytes;
  alignas(16) std::byte pattern[16];
};

struct CopyRows {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;  ///< In each row.
  std::size_t rows;
  std::size_t to_pitch;
  std::size_t from_pitch;
};

struct Piece {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

/// One thread block copies each entry of `table`, which must be device-accessible.
struct CopyPieces {
  const Piece* table;
  std::size_t count;
};

/// Increments `count` and publishes it. Its arguments never change, so its graph node needs no update.
struct MarkerArguments {
  std::uint64_t* count;      ///< In device memory.
  std::uint64_t* published;  ///< In mapped host memory.
};

}  // namespace gantry::kernels

/// builtin.cu as a fatbin.
extern "C" unsigned long long gantry_builtin_image[];
