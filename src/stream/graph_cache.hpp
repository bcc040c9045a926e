#pragma once

#include "stream/graph_key.hpp"
#include "sync/backoff.hpp"

#include <unordered_map>

namespace gantry::detail {

/// Batches launches into CUDA graphs, which stay instantiated and are updated for each use. It instantiates a
/// graph once the host time that the graph would have saved reaches the cost of instantiation, so shapes that
/// never recur cost little. The dispatch lock guards it.
class GraphCache {
 public:
  /// Returns null on failure. `max_wait` is how long the graph is worth waiting for, beyond the instantiation
  /// itself.
  using InstantiateFunction = std::function<std::unique_ptr<hal::ExecutableGraph>(
      std::span<const hal::GraphNode>, Clock::duration max_wait)>;

  GraphCache(int multiprocessor_count, InstantiateFunction instantiate)
      : multiprocessor_count_(multiprocessor_count), instantiate_(std::move(instantiate)) {}

  struct BatchSelection {
    std::size_t launch_count = 0;
    hal::ExecutableGraph* graph = nullptr;  ///< If null, these are to be launched directly.
    GraphKey::LaunchFlags markers;
    std::size_t updated_node_count = 0;
    std::size_t reshaped_node_count = 0;  ///< Updated with another kernel or shape, which is slower.
  };

  /// Selects a prefix of 1 to `max_launches_per_graph` `launches`. Its graph has a marker after each
  /// submission, except one that ends with the graph.
  BatchSelection select_batch(std::span<const Op> launches);
  /// Selects all of `launches`, in a graph that also ends with a marker.
  BatchSelection select_whole_batch(std::span<const Op> launches);
  /// Makes the updates that `select_batch(launches)` would, if that selects a generic graph other than
  /// `busy_graph`. A worker may call it while the dispatcher launches `busy_graph`.
  void update_next_graph(std::span<const Op> launches, const hal::ExecutableGraph* busy_graph);
  void clear() { graphs_.clear(); }

 private:
  struct CachedGraph {
    std::unique_ptr<hal::ExecutableGraph> graph;
    std::vector<hal::Launch> launches;
    std::uint64_t last_selection = 0;
    std::size_t updated_node_count = 0;  ///< Since it was last selected.
    std::size_t reshaped_node_count = 0;
  };
  /// Graphs that fit a prefix of the launches, the cheapest to use first.
  using Candidates = boost::container::small_vector<GraphKey, 3>;

  GraphKey make_generic_key(GraphKey key) const;
  Candidates get_candidates(std::size_t max_length, std::span<const Op> launches) const;
  BatchSelection select_longest_cached(std::span<const Op> launches);
  BatchSelection select_first_cached(const Candidates& candidates, std::span<const Op> launches);
  static bool update_nodes(CachedGraph& cached, std::span<const Op> launches);
  /// Credits each candidate with what it would have saved over `selected`. Returns whether one was
  /// instantiated.
  bool accumulate_savings(const Candidates& candidates, const BatchSelection& selected,
                          std::span<const Op> launches);
  bool instantiate_graph(const GraphKey& key, std::span<const Op> launches, Clock::duration max_wait);

  std::uint64_t multiprocessor_count_;
  InstantiateFunction instantiate_;
  std::unordered_map<GraphKey, CachedGraph, GraphKey::Hash> graphs_;
  std::unordered_map<GraphKey, Clock::duration, GraphKey::Hash> accumulated_savings_;
  std::size_t cached_length_mask_ = 0;     ///< The lengths ever instantiated, rounded up to powers of two.
  std::size_t credited_launch_count_ = 0;  ///< The next launches, whose savings are already accumulated.
  std::uint64_t selection_count_ = 0;
};

}  // namespace gantry::detail
