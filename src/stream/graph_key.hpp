#pragma once

#include "command/op.hpp"

#include <bitset>

namespace gantry::detail {

constexpr std::size_t max_launches_per_graph = 128;

/// Identifies a cached graph by its topology, which a kernel node update cannot change.
struct GraphKey {
  using LaunchFlags = std::bitset<max_launches_per_graph>;

  /// The graph of exactly these kernels and shapes. It has a marker after each submission, except one that
  /// ends with the graph. A kernel with `multiprocessor_count` blocks is assumed to occupy the whole device.
  static GraphKey make_exact(std::span<const Op> launches, std::uint64_t multiprocessor_count);
  /// A graph of that length for any kernels in any submissions. It has a marker after every launch but the
  /// last.
  static GraphKey make_fully_marked(std::span<const Op> launches, std::uint64_t multiprocessor_count);

  std::size_t launch_count = 0;
  LaunchFlags markers;            ///< See `GraphNode::has_marker`.
  LaunchFlags marker_waits;       ///< See `GraphNode::waits_for_markers`.
  std::uint64_t kernel_hash = 0;  ///< Of kernels and shapes, or 0 for a generic graph, which takes any.
  std::uint64_t copy_index = 0;   ///< Distinguishes otherwise equal graphs.

  /// Whether it fits any part of a sequence of launches equally well.
  bool is_uniform() const {
    return kernel_hash == 0 && (markers.none() || markers.count() + 1 == launch_count);
  }
  bool operator==(const GraphKey&) const = default;

  struct Hash {
    std::size_t operator()(const GraphKey& key) const;
  };
};

/// A graph length in (`max_length` / 2, `max_length`] for the start of `launches`, or 0. To keep distinct
/// graphs few, it is `max_length` itself, the last end of a submission up to that, or the length of the first
/// submission.
std::size_t select_graph_length(std::size_t max_length, std::span<const Op> launches);

inline const hal::Launch& get_launch(const Op& op) { return std::get<hal::Launch>(op.operation); }

}  // namespace gantry::detail
