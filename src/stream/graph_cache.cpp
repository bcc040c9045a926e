#include "stream/graph_cache.hpp"

#include "sync/tuning.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

namespace gantry::detail {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

constexpr const Tuning::Graph& costs = tuning.graph;

/// A graph of one launch would hide from the savings that a longer sequence was launched directly.
std::size_t get_min_graph_length(std::span<const Op> launches) {
  return std::min<std::size_t>(2, launches.size());
}

nanoseconds get_cost_per_launch(const GraphCache::BatchSelection& batch) {
  const nanoseconds total_cost = costs.graph_launch_cost + costs.graph_marker_cost * batch.markers.count() +
                                 costs.node_update_cost * batch.updated_node_count +
                                 costs.node_reshape_cost * batch.reshaped_node_count;
  return total_cost / batch.launch_count;
}

/// What the graph of `key` would save for each launch, compared with `selected`.
nanoseconds get_saving_per_launch(const GraphKey& key, const GraphCache::BatchSelection& selected,
                                  bool is_replayed) {
  const bool is_direct = selected.graph == nullptr;
  GraphCache::BatchSelection candidate{key.launch_count, nullptr, key.markers};
  candidate.updated_node_count = key.kernel_hash != 0 && is_replayed ? 0
                                 : is_direct
                                     ? key.launch_count
                                     : selected.updated_node_count * key.launch_count / selected.launch_count;
  candidate.reshaped_node_count =
      key.kernel_hash != 0 ? 0 : selected.reshaped_node_count * key.launch_count / selected.launch_count;
  if (is_direct) {
    const nanoseconds marker_cost = key.markers[key.launch_count - 1] ? costs.stream_marker_cost : 0ns;
    return costs.direct_launch_cost + marker_cost / static_cast<long>(key.launch_count) -
           get_cost_per_launch(candidate);
  }
  const nanoseconds saved = get_cost_per_launch(selected) - get_cost_per_launch(candidate);
  const bool is_preferred = key.launch_count > selected.launch_count || (key.kernel_hash != 0 && is_replayed);
  return is_preferred && saved >= 0ns ? std::max(saved, costs.min_saving_per_launch) : saved;
}

}  // namespace

GraphCache::BatchSelection GraphCache::select_batch(std::span<const Op> launches) {
  BatchSelection batch = select_longest_cached(launches);
  if (credited_launch_count_ == 0 || batch.graph == nullptr) {
    credited_launch_count_ = launches.size();
    const std::size_t min_length =
        batch.graph != nullptr ? batch.launch_count : get_min_graph_length(launches);
    bool has_instantiated = false;
    for (std::size_t max_length = std::bit_ceil(launches.size());
         max_length >= min_length && !has_instantiated; max_length /= 2)
      has_instantiated = accumulate_savings(get_candidates(max_length, launches), batch, launches);
    if (has_instantiated) batch = select_longest_cached(launches);
  }
  credited_launch_count_ -= std::min(credited_launch_count_, batch.launch_count);
  ++selection_count_;
  return batch;
}

GraphCache::BatchSelection GraphCache::select_whole_batch(std::span<const Op> launches) {
  GraphKey exact = GraphKey::make_exact(launches, multiprocessor_count_);
  exact.markers.set(launches.size() - 1);
  ++selection_count_;
  const Candidates candidates{exact, make_generic_key(exact)};
  const BatchSelection batch = select_first_cached(candidates, launches);
  return accumulate_savings(candidates, batch, launches) ? select_first_cached(candidates, launches) : batch;
}

void GraphCache::update_next_graph(std::span<const Op> launches, const hal::ExecutableGraph* busy_graph) {
  const std::span<const Op> prefix = launches.first(select_graph_length(max_launches_per_graph, launches));
  const auto found = graphs_.find(make_generic_key(GraphKey::make_exact(prefix, multiprocessor_count_)));
  if (found != graphs_.end() && found->second.graph.get() != busy_graph) update_nodes(found->second, prefix);
}

GraphKey GraphCache::make_generic_key(GraphKey key) const {
  key.kernel_hash = 0;
  key.copy_index = key.launch_count > max_launches_per_graph / 2
                       ? selection_count_ % tuning.graph.generic_graph_copy_count
                       : 0;
  return key;
}

GraphCache::Candidates GraphCache::get_candidates(std::size_t max_length,
                                                  std::span<const Op> launches) const {
  Candidates candidates;
  if (const std::size_t length = select_graph_length(max_length, launches); length > 0) {
    const GraphKey exact = GraphKey::make_exact(launches.first(length), multiprocessor_count_);
    candidates = {exact, make_generic_key(exact)};
  }
  if (max_length <= launches.size() && std::ranges::any_of(launches.first(max_length - 1), &Op::is_last)) {
    const GraphKey fully_marked =
        make_generic_key(GraphKey::make_fully_marked(launches.first(max_length), multiprocessor_count_));
    if (candidates.empty() || candidates.back() != fully_marked) candidates.push_back(fully_marked);
  }
  return candidates;
}

GraphCache::BatchSelection GraphCache::select_longest_cached(std::span<const Op> launches) {
  for (std::size_t max_length = std::bit_ceil(launches.size()); max_length >= get_min_graph_length(launches);
       max_length /= 2) {
    if ((cached_length_mask_ & max_length) == 0) continue;
    if (const BatchSelection batch = select_first_cached(get_candidates(max_length, launches), launches);
        batch.graph != nullptr)
      return batch;
  }
  return {launches.size()};
}

GraphCache::BatchSelection GraphCache::select_first_cached(const Candidates& candidates,
                                                           std::span<const Op> launches) {
  for (const GraphKey& key : candidates) {
    const auto found = graphs_.find(key);
    if (found == graphs_.end()) continue;
    CachedGraph& cached = found->second;
    cached.last_selection = selection_count_;
    if (!update_nodes(cached, launches.first(key.launch_count))) break;
    return {key.launch_count, cached.graph.get(), key.markers, std::exchange(cached.updated_node_count, 0),
            std::exchange(cached.reshaped_node_count, 0)};
  }
  return {launches.size()};
}

bool GraphCache::update_nodes(CachedGraph& cached, std::span<const Op> launches) {
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const hal::Launch& requested = get_launch(launches[index]);
    hal::Launch& current = cached.launches[index];
    const bool is_same_shape = current.function == requested.function && current.shape == requested.shape;
    if (is_same_shape && current.arguments == requested.arguments) continue;
    ++cached.updated_node_count;
    cached.reshaped_node_count += !is_same_shape;
    if (!cached.graph->update_node(index, requested)) {
      current.function = nullptr;  // The node's parameters are now unknown.
      return false;
    }
    current = requested;
  }
  return true;
}

// The most general candidate comes first, since it may leave the others nothing to save.
bool GraphCache::accumulate_savings(const Candidates& candidates, const BatchSelection& selected,
                                    std::span<const Op> launches) {
  return std::ranges::any_of(candidates | std::views::reverse, [&](const GraphKey& key) {
    const nanoseconds saved = get_saving_per_launch(key, selected, launches.front().replay_id != 0);
    if (saved <= 0ns || graphs_.contains(key)) return false;
    if (accumulated_savings_.size() >= tuning.graph.max_candidate_graphs) accumulated_savings_.clear();
    Clock::duration& accumulated = accumulated_savings_[key];
    accumulated += saved * (key.is_uniform() ? launches.size() : key.launch_count);
    const nanoseconds cost = costs.instantiation_cost +
                             costs.instantiation_cost_per_node * (key.launch_count + key.markers.count());
    return accumulated >= cost &&
           instantiate_graph(key, launches.first(key.launch_count), accumulated - cost);
  });
}

bool GraphCache::instantiate_graph(const GraphKey& key, std::span<const Op> launches,
                                   Clock::duration max_wait) {
  std::vector<hal::GraphNode> nodes;
  nodes.reserve(launches.size());
  for (std::size_t index = 0; index < launches.size(); ++index)
    nodes.push_back({&get_launch(launches[index]), key.marker_waits[index], key.markers[index]});
  CachedGraph cached{instantiate_(nodes, max_wait), {}, selection_count_};
  if (!cached.graph) return false;

  std::ranges::transform(launches, std::back_inserter(cached.launches), get_launch);
  if (graphs_.size() >= tuning.graph.max_cached_graphs)
    graphs_.erase(
        std::ranges::min_element(graphs_, {}, [](const auto& entry) { return entry.second.last_selection; }));
  graphs_.emplace(key, std::move(cached));
  accumulated_savings_.erase(key);
  cached_length_mask_ |= std::bit_ceil(key.launch_count);
  return true;
}

}  // namespace gantry::detail
