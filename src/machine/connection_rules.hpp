#pragma once

#include <cstdint>
#include <vector>

namespace gantry::snapshot {

/// The pairs that a rule covers: all pairs if `from` is empty, and all pairs within `from` if `to` is empty.
struct Pairs {
  std::vector<int> from;
  std::vector<int> to;
  bool one_way = false;

  auto operator<=>(const Pairs&) const = default;
};

struct Rule {
  Pairs pairs;
  std::uint16_t value = 0;
};

/// Compresses a square `matrix` of values from 0 to 256 into rules, ignoring the diagonal. The first rule
/// covers all pairs; the others do not overlap.
std::vector<Rule> compress_to_rules(const std::vector<std::uint16_t>& matrix, int size);

}  // namespace gantry::snapshot
