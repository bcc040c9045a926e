#pragma once

#include <gantry/commands.hpp>
#include <gantry/libraries/nccl_setup.hpp>

#include <algorithm>

// The type-erased buffers of a collective.
namespace gantry::detail::nccl {

template <class T>
constexpr ncclDataType_t get_data_type() {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool> && sizeof(T) != 2) {
    if (sizeof(T) == 1) return std::is_signed_v<T> ? ncclInt8 : ncclUint8;
    if (sizeof(T) == 4) return std::is_signed_v<T> ? ncclInt32 : ncclUint32;
    return std::is_signed_v<T> ? ncclInt64 : ncclUint64;
  } else if constexpr (std::is_same_v<T, __half>) {
    return ncclFloat16;
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return ncclBfloat16;
  } else {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>, "NCCL cannot reduce this type");
    return sizeof(T) == 4 ? ncclFloat32 : ncclFloat64;
  }
}

/// One member's send and receive buffers.
struct BufferPair {
  Region from;
  Region to;
};

template <class From, class To>
std::vector<BufferPair> make_buffer_pairs(const std::vector<From>& from, const std::vector<To>& to) {
  static_assert(std::is_same_v<ElementOf<From>, ElementOf<To>>, "the element types differ");
  static_assert(WritableMemory<To>, "the targets are const");
  static_assert(requires(From source, To target) { source.data(), target.data(); }, "pass buffers or views");
  if (from.size() != to.size())
    throw_invalid_sizes("collective: from.size() {} differs from to.size() {}", from.size(), to.size());
  std::vector<BufferPair> pairs;
  pairs.reserve(from.size());
  for (std::size_t member = 0; member < from.size(); ++member)
    pairs.push_back({from[member].region(), to[member].region()});
  return pairs;
}

inline bool are_disjoint(const BufferPair& pair) {
  const auto& [from, to] = pair;
  return std::less_equal{}(from.data + from.bytes, to.data) ||
         std::less_equal{}(to.data + to.bytes, from.data);
}

/// Whether the two buffers are identical, or the shorter is chunk `rank` of the longer.
inline bool is_in_place(const BufferPair& pair, std::size_t rank) {
  const auto [shorter, longer] = std::minmax(
      {pair.from, pair.to}, [](const Region& left, const Region& right) { return left.bytes < right.bytes; });
  return shorter.data == longer.data + (shorter.bytes == longer.bytes ? 0 : rank * shorter.bytes);
}

/// A collective's constraints on its buffers.
struct CollectiveLayout {
  const char* name;
  int from_chunks = 1;
  int to_chunks = 1;
  std::optional<int> source_rank;
  std::optional<int> target_rank;
};

/// Returns what each member reads and writes, and replaces unused receive buffers in `pairs`. Throws
/// `errc::invalid_argument` if `pairs` violate `layout`.
inline std::vector<std::vector<Access>> validate_accesses(const CollectiveLayout& layout,
                                                          std::vector<BufferPair>& pairs, Ranks ranks) {
  const auto reject = [&](const std::string& reason) {
    throw Error(errc::invalid_argument, layout.name + (": " + reason));
  };
  const int root = layout.source_rank.value_or(layout.target_rank.value_or(0));
  if (root < 0 || root >= ranks.total) reject("the root must be a rank below " + std::to_string(ranks.total));

  std::vector<std::vector<Access>> accesses;
  int rank = ranks.first;
  for (BufferPair& pair : pairs) {
    const bool is_receiver = layout.target_rank.value_or(rank) == rank && layout.source_rank != rank;
    if (!is_receiver) pair.to = pair.from;
    if (pair.from.bytes != pairs[0].from.bytes) reject("the members' sources differ in length");
    if (pair.from.bytes * layout.to_chunks != pair.to.bytes * layout.from_chunks) {
      reject("a source of " + std::to_string(pair.from.bytes) + " bytes does not match a target of " +
             std::to_string(pair.to.bytes) + ", among " + std::to_string(ranks.total) + " ranks");
    }
    if (!are_disjoint(pair) && !is_in_place(pair, rank))
      reject("a source overlaps its target, but not in place");
    accesses.push_back({{pair.from, false}, {pair.to, is_receiver}});
    ++rank;
  }
  return accesses;
}

}  // namespace gantry::detail::nccl
