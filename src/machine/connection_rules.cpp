#include "machine/connection_rules.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace gantry::snapshot {
namespace {

std::uint16_t find_most_common_value(const std::vector<std::uint16_t>& matrix, int size) {
  std::array<int, 257> counts{};
  for (std::size_t cell = 0; cell < matrix.size(); ++cell) {
    if (cell % (size + 1) != 0) ++counts.at(matrix[cell]);
  }
  return static_cast<std::uint16_t>(std::ranges::max_element(counts) - counts.begin());
}

/// The pairs that no rule covers yet. Each holds a code: its value, and whether the reverse pair differs.
class UncoveredPairs {
 public:
  static constexpr std::int16_t covered = -1;

  UncoveredPairs(const std::vector<std::uint16_t>& matrix, int size, std::uint16_t default_value)
      : size_(size), codes_(matrix.size(), covered) {
    for (int from = 0; from < size; ++from) {
      for (int to = 0; to < size; ++to) {
        const int value = matrix[from * size + to];
        const bool one_way = matrix[to * size + from] != value;
        if (from != to && value != default_value)
          at(from, to) = static_cast<std::int16_t>(value * 2 + (one_way ? 1 : 0));
      }
    }
  }

  /// A row's targets, by code.
  std::map<std::int16_t, std::vector<int>> group_targets(int from) {
    std::map<std::int16_t, std::vector<int>> by_code;
    for (int to = 0; to < size_; ++to) {
      if (at(from, to) != covered) by_code[at(from, to)].push_back(to);
    }
    return by_code;
  }

  /// Returns a rule for the pairs from `first` to `targets` and for every later row with the same codes, and
  /// removes these pairs.
  Rule extract_rule(int first, const std::vector<int>& targets, std::int16_t code) {
    Pairs pairs{.from = {first}, .to = targets, .one_way = code % 2 == 1};
    std::vector<int> clique = targets;
    clique.insert(clique.begin(), first);
    if (!pairs.one_way &&
        std::ranges::all_of(targets, [&](int from) { return has_code_for_all(from, clique, code); })) {
      pairs = {.from = std::move(clique)};
    } else {
      for (int from = first + 1; from < size_; ++from) {
        if (has_code_for_all(from, targets, code) && !std::ranges::binary_search(targets, from))
          pairs.from.push_back(from);
      }
    }
    for (const int from : pairs.from) {
      for (const int to : pairs.to.empty() ? pairs.from : pairs.to) {
        at(from, to) = covered;
        if (!pairs.one_way) at(to, from) = covered;
      }
    }
    return {std::move(pairs), static_cast<std::uint16_t>(code / 2)};
  }

 private:
  std::int16_t& at(int from, int to) { return codes_[from * size_ + to]; }

  bool has_code_for_all(int from, const std::vector<int>& targets, std::int16_t code) {
    return std::ranges::all_of(targets, [&](int to) { return to == from || at(from, to) == code; });
  }

  int size_;
  std::vector<std::int16_t> codes_;
};

}  // namespace

std::vector<Rule> compress_to_rules(const std::vector<std::uint16_t>& matrix, int size) {
  std::vector<Rule> rules{{.value = find_most_common_value(matrix, size)}};
  UncoveredPairs uncovered(matrix, size, rules[0].value);
  for (int from = 0; from < size; ++from) {
    for (const auto& [code, targets] : uncovered.group_targets(from))
      rules.push_back(uncovered.extract_rule(from, targets, code));
  }
  return rules;
}

}  // namespace gantry::snapshot
