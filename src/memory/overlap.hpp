#pragma once

#include <gantry/detail/region.hpp>

#include <cstdint>

namespace gantry::detail {

/// Whether two regions share a byte. Interleaved rows do not.
inline bool regions_overlap(const Region& a, const Region& b) {
  if (a.rows > b.rows) return regions_overlap(b, a);
  const auto a_start = reinterpret_cast<std::uintptr_t>(a.data);
  const auto b_start = reinterpret_cast<std::uintptr_t>(b.data);
  if (a.get_total_bytes() == 0 || b.get_total_bytes() == 0 || a_start + a.get_span_bytes() <= b_start ||
      b_start + b.get_span_bytes() <= a_start)
    return false;
  if (b.rows == 1) return true;

  for (std::size_t row = 0; row < a.rows; ++row) {
    const std::uintptr_t start = a_start + row * a.pitch;
    // The first row of `b` that ends after `start`.
    const std::size_t candidate_row =
        start < b_start + b.bytes ? 0 : (start - b_start - b.bytes) / b.pitch + 1;
    if (candidate_row < b.rows && b_start + candidate_row * b.pitch < start + a.bytes) return true;
  }
  return false;
}

}  // namespace gantry::detail
