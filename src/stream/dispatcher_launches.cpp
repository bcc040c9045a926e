// Kernel launches: direct, or batched into CUDA graphs.
#include "stream/dispatcher.hpp"

#include <algorithm>

namespace gantry::detail {

/// The launches, from `offset` in the remaining ops, that one graph could hold.
std::span<const Op> Dispatcher::get_batchable_ops(std::size_t offset) const {
  if (direct_launch_count_ > 0 || core_.is_raw || failure_) return {};
  const std::span<const Op> ops = cursor_.get_remaining_ops().subspan(offset);
  std::uint64_t submission = cursor_.get_submission_at(offset);
  std::size_t count = 0;
  while (count < std::min(ops.size(), max_launches_per_graph) && is_batchable(ops[count])) {
    if (ops[count++].is_last && (!core_.supports_graph_markers || core_.events.is_requested(submission++)))
      break;
  }
  return ops.first(count);
}

bool Dispatcher::should_coalesce(std::size_t launch_count) {
  const bool can_batch_grow = launch_count == cursor_.get_remaining_ops().size() &&
                              launch_count < max_launches_per_graph && core_.supports_graph_markers &&
                              !core_.events.is_requested(core_.submissions.get_submission_count());
  if (!may_coalesce({can_batch_grow, get_in_flight_op_count()})) return false;
  poller_.poll_completions(0, false, &releases_);
  const Instant now = Clock::now();
  coalescing_start_ = std::min(coalescing_start_, now);
  return now - coalescing_start_ < tuning.dispatch.max_coalescing_time;
}

DispatchResult Dispatcher::dispatch_launches(DispatchCaller caller) {
  const std::span<const Op> launches = get_batchable_ops(0);
  if (may_defer(caller) && should_coalesce(launches.size())) return DispatchResult::deferred;
  coalescing_start_ = Instant::max();

  // Even one kernel starts sooner from a graph, and a graph that includes its marker needs one driver call.
  const std::uint64_t submission = cursor_.get_submission_count() + 1;
  const bool ends_with_marker = core_.is_polled && core_.supports_graph_markers &&
                                is_only_submission(launches.size()) && prefers_counter(submission) &&
                                std::ranges::count(launches, true, &Op::is_last) == 1 &&
                                !core_.events.is_requested(submission);
  const GraphCache::BatchSelection batch =
      ends_with_marker   ? graph_cache_.select_whole_batch(launches)
      : launches.empty() ? GraphCache::BatchSelection{std::max<std::size_t>(direct_launch_count_, 1)}
                         : graph_cache_.select_batch(launches);
  has_unmarked_work_ = has_launched_ = true;
  // If the graph launch fails, direct launches attribute the error to its submission.
  if (batch.graph == nullptr || catch_driver_error([&] { launch_graph(batch); })) {
    direct_launch_count_ = batch.launch_count - 1;
    notify_started(1);
    call_or_fail_submission([&] { core_.stream->launch(get_launch(cursor_.get_remaining_ops().front())); });
    finish_op();
    return DispatchResult::continuing;
  }

  notify_started(batch.launch_count);
  for (std::size_t index = 0; index + 1 < batch.launch_count; ++index)
    finish_graph_node(batch.markers[index]);
  if (ends_with_marker) {
    finish_graph_node(true);
    last_only_submission_ = submission;
    has_unmarked_work_ = false;
  } else {
    finish_op();
  }
  // A host stream may have reported these markers before they were added.
  if (!core_.is_polled) core_.tracker.retire_markers(true, &releases_);
  return DispatchResult::continuing;
}

/// Null if the GPU is too busy or the driver returns an error.
std::unique_ptr<hal::ExecutableGraph> Dispatcher::instantiate_graph(std::span<const hal::GraphNode> nodes,
                                                                    Clock::duration max_wait) {
  if (!core_.is_polled) return core_.stream->instantiate_graph(nodes);
  if (is_gpu_bound(poller_.get_load())) return nullptr;
  std::unique_ptr<hal::ExecutableGraph> graph;
  core_.gpu->quiescer.try_run_while_idle(*this, max_wait, [&] {
    return !catch_driver_error([&] { graph = core_.stream->instantiate_graph(nodes); });
  });
  return graph;
}

void Dispatcher::launch_graph(const GraphCache::BatchSelection& batch) {
  const auto launch = [&] { core_.stream->launch_graph(*batch.graph); };
  // Launching a reshaped graph takes about as long as updating it, and the driver can do both concurrently.
  const bool should_overlap = batch.reshaped_node_count >= tuning.graph.min_reshaped_nodes_to_overlap &&
                              !core_.completed.get_wait_policy().cpus_oversubscribed;
  const std::span<const Op> next_launches =
      should_overlap ? get_batchable_ops(batch.launch_count) : std::span<const Op>{};
  if (next_launches.size() < max_launches_per_graph) {
    launch();
  } else {
    core_.workers->run_concurrently(launch,
                                    [&] { graph_cache_.update_next_graph(next_launches, batch.graph); });
  }
}

}  // namespace gantry::detail
