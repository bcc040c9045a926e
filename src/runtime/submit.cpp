// Validates and lowers commands, and queues them as one submission.
#include "base/checks.hpp"
#include "runtime/state.hpp"
#include "sync/host_timeline.hpp"
#include "sync/wait.hpp"

#include <algorithm>
#include <format>

namespace gantry::detail {

StreamState::StreamState(DeviceState& owner, std::shared_ptr<StreamQueue> stream_queue, std::string set,
                         std::size_t stream_index)
    : device(owner),
      queue(std::move(stream_queue)),
      set_name(std::move(set)),
      index(stream_index),
      handles(owner.pools.front(), queue, queue->get_dispatch_point(0).timeline, owner.multiprocessors),
      epochs(queue),
      lowering_(std::in_place, owner.topology.endpoints, *owner.endpoint, handles) {
  for (const auto& pool : device.pools) caches_.push_back(&pool->add_cache(queue));
}

std::pair<PoolState&, BlockCache&> StreamState::get_pool_and_cache(std::string_view pool) const {
  const std::size_t pool_index = pool.empty() ? 0 : device.get_pool_index(pool);
  return {*device.pools[pool_index], *caches_[pool_index]};
}

void StreamState::require_alive() const {
  device.topology.fork_guard.require_same_process();
  if (closed_.load(std::memory_order_relaxed)) make_closed_failure()->raise();
  if (device.gpu_state->device_loss->is_reached(1)) device.gpu_state->device_loss->get_failure(1)->raise();
}

void StreamState::with_hal_stream(const std::function<void(hal::Stream&)>& use) {
  device.topology.fork_guard.require_same_process();
  const std::scoped_lock lock(mutex_);
  require_alive();
  use(queue->get_hal_stream());
}

Point StreamState::get_last_submission() {
  device.topology.fork_guard.require_same_process();
  const std::scoped_lock lock(mutex_);
  return queue->at(queue->get_submitted_count());
}

void StreamState::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  lowering_.reset();
}

void StreamState::wait_for_capacity() {
  while (queue->is_full()) {
    require_alive();
    const Point low_watermark = queue->get_low_watermark();
    // A service thread would wait for itself. Any other thread may still be unblocked by a second one.
    const Clock::duration timeout =
        get_thread_role() == ThreadRole::service ? Clock::duration{} : device.topology.stall_timeout;
    if (!wait_unless_stalled(low_watermark, timeout) && queue->is_full()) {
      throw Error(errc::would_deadlock, std::format("{} is full, and waits for {}", queue->name(),
                                                    describe_dependencies(low_watermark)));
    }
  }
}

/// `build_ops(value)` appends the submission's ops to `ops_`. If it throws, nothing is submitted.
template <class BuildOps>
Point StreamState::enqueue(bool needs_submitter, BuildOps build_ops) {
  device.topology.fork_guard.require_same_process();
  wait_for_capacity();
  if (Observer* observer = device.topology.observer.get()) observer->prepare_submission();
  std::unique_lock lock(mutex_);
  require_alive();
  GANTRY_ASSERT(ops_.empty() && scratch_.empty());
  const std::uint64_t value = queue->get_submitted_count() + 1;
  try {
    build_ops(value);
  } catch (...) {
    ops_.clear();
    scratch_.clear();
    throw;
  }
  queue->push(ops_);
  Point point{epochs.get_current(), value};
  lock.unlock();
  queue->start_dispatch(value, needs_submitter);
  return point;
}

void StreamState::validate_region(const Region& region, const Block*& previous_block) {
  const Block* block = region.block;
  if (block == nullptr || block->allocation_stream == queue.get() ||
      std::exchange(previous_block, block) == block)
    return;
  if (block->owner->domain != device.topology.domain)
    throw_invalid_argument("submission to {}: a buffer of {} belongs to another topology", queue->name(),
                           block->owner->device_name);
  if (block->allocation_stream == nullptr || block->allocation_stream->is_reached(block->ready_value)) return;
  const auto is_allocation_wait = [block](const Op& op) {
    const Point& point = std::get<WaitOp>(op.operation).point;
    return point.timeline.get() == block->allocation_stream && point.value >= block->ready_value;
  };
  if (std::ranges::none_of(ops_, is_allocation_wait))
    ops_.push_back({WaitOp{block->allocation_stream->at(block->ready_value), false}});
}

/// Keeps the memory of `blocks` until the submission `value`, whose ops are in `ops_`, has completed.
void StreamState::record_embedded_uses(std::span<const BlockRef> blocks, std::uint64_t value) {
  std::vector<BlockRef> external_blocks;
  for (const BlockRef& block : blocks) {
    if (block.get()->owner->domain == device.topology.domain) {
      block.get()->record_use(*queue, value);
    } else {
      external_blocks.push_back(block);
    }
  }
  if (external_blocks.empty()) return;
  // Closing another topology frees its unreferenced blocks without waiting for this stream, so retain these.
  std::shared_ptr<const void>& keep = ops_.back().keep_alive;
  keep = std::make_shared<std::pair<std::vector<BlockRef>, std::shared_ptr<const void>>>(
      std::move(external_blocks), std::move(keep));
}

Point StreamState::submit(std::span<const Command> commands, const Options& options) {
  GANTRY_ASSERT(!options.recovers || commands.empty());
  return enqueue(options.needs_submitter, [&](std::uint64_t value) {
    for (const Point& wait : options.waits) {
      require_same_process(wait);
      if (!is_reached(wait) || get_failure(wait)) ops_.push_back({WaitOp{wait}});
    }
    // Consecutive reads, and consecutive writes, mostly repeat a block, as in a list of pieces.
    std::array<const Block*, 2> previous_block{};
    const Command* last_launch = nullptr;
    for (const Command& command : commands) {
      for (const Access& access : command.accesses)
        validate_region(access.region, previous_block[access.writes]);
      if (const auto* launch = std::get_if<LaunchCommand>(&command.operation)) {
        device.topology.validate_kernel(launch->kernel);
        last_launch = &command;
      }
    }
    if (options.recovers) ops_.push_back({RecoverOp{}});
    for (const Command& command : commands) {
      lowering_->lower_command(command, last_launch != nullptr && &command < last_launch, ops_, scratch_);
      if (options.replay_id != 0 && !ops_.empty()) ops_.back().replay_id = options.replay_id + ops_.size();
    }
    if (Observer* observer = device.topology.observer.get())
      observer->on_submit(
          {index, value, commands, options.waits, options.signals, options.label, options.recovers});

    previous_block = {};
    for (const Command& command : commands) {
      for (const auto& [region, writes] : command.accesses) {
        if (region.block != nullptr && std::exchange(previous_block[writes], region.block) != region.block)
          region.block->record_use(*queue, value);
      }
    }
    if (!options.embedded_blocks.empty()) record_embedded_uses(options.embedded_blocks, value);
    for (const BlockRef& block : scratch_) block.get()->record_use(*queue, value);
    scratch_.clear();
    if (options.recovers) ops_.back().keep_alive = epochs.begin_epoch(value);
    for (const Point& signal : options.signals)
      static_cast<HostTimeline&>(*signal.timeline).signal_after(signal.value, {queue, value});
  });
}

void StreamState::zero(Block& block, std::size_t bytes) {
  enqueue(false, [&](std::uint64_t value) {
    ops_.push_back(lowering_->make_zero_op({&block, block.data, bytes}));
    if (Observer* observer = device.topology.observer.get())
      observer->on_submit({.stream = index, .value = value, .label = "zero"});
    block.ready_value = block.last_use = value;
  });
}

}  // namespace gantry::detail
