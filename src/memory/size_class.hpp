#pragma once

#include "sync/tuning.hpp"

#include <bit>
#include <cstddef>

// Sizes step by 256 B up to 4 KiB, and then by an eighth of their power of two.
namespace gantry::detail {

constexpr std::size_t size_class_count = 16 + 8 * 52;

/// `bytes` must be from 1 to `PTRDIFF_MAX`.
constexpr std::size_t get_size_class(std::size_t bytes) {
  const std::size_t last = bytes - 1;
  if (last < 4096) return last / 256;
  const std::size_t power = std::bit_width(last) - 1;
  return 16 + (power - 12) * 8 + ((last >> (power - 3)) & 7);
}

/// The capacity of a new block for `bytes`.
constexpr std::size_t get_rounded_size(std::size_t bytes) {
  if (bytes > tuning.pool.max_rounded_block_bytes) return bytes;
  const std::size_t step = bytes <= 4096 ? 256 : std::bit_floor(bytes - 1) / 8;
  return (bytes + step - 1) / step * step;
}

}  // namespace gantry::detail
