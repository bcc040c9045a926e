#pragma once

#include <gantry/native.hpp>

namespace gantry::detail {

/// The size that NVIDIA recommends for Hopper and later.
constexpr std::size_t default_blas_workspace_bytes = std::size_t{32} << 20;

/// A handle that holds only memory. cuBLAS and cuBLASLt can share it, since a stream's work runs in order.
template <std::size_t bytes>
struct BlasWorkspace {
  explicit BlasWorkspace(Native& native) : memory(native.workspace(bytes, "cuBLAS workspace")) {}

  std::span<std::byte> memory;
};

}  // namespace gantry::detail
