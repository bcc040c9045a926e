#include "memory/pool.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry {
namespace {

std::string format_usage(const PoolStats& stats) {
  return std::format("limit {}, in use {}, pending {}, cached {}", format_bytes(stats.limit),
                     format_bytes(stats.live), format_bytes(stats.pending), format_bytes(stats.cached));
}

std::string format_tag(const TagStats& stats) { return stats.tag.empty() ? "(untagged)" : escape(stats.tag); }

}  // namespace

PoolStats detail::PoolState::stats() {
  fork_guard_.require_same_process();
  const std::scoped_lock lock(mutex_);
  std::map<std::string, TagStats> tags;
  for (BlockCache& cache : caches_) {
    if (!has_requests_) cache.reclaim_pending_blocks();
    cache.accumulate_tag_stats(tags);
  }
  const BlockCache::Totals sum = get_totals();
  PoolStats stats{owner_->device_name + "/" + spec_.name,
                  spec_.limit,
                  spec_.keep,
                  sum.live,
                  sum.pending,
                  sum.cached,
                  peak_bytes_,
                  heap_ ? heap_->get_reserved_bytes() : 0};
  for (auto& [tag, each] : tags) stats.tags.push_back(std::move(each));
  std::ranges::stable_sort(stats.tags, std::greater{}, &TagStats::bytes);
  return stats;
}

detail::FailurePtr detail::PoolState::make_out_of_memory_failure(std::size_t bytes) {
  constexpr std::size_t max_shown_tag_count = 3;
  const PoolStats current = stats();
  std::string message =
      std::format("pool {} cannot allocate {}: {}", current.name, format_bytes(bytes), format_usage(current));
  if (current.live + current.pending + current.cached + bytes <= current.limit)
    message += "; the device is out of memory";
  for (std::size_t index = 0;
       index < std::min(max_shown_tag_count, current.tags.size()) && current.tags[index].bytes > 0; ++index) {
    message += std::format("{} {} {}", index == 0 ? "; largest tags:" : ",", format_tag(current.tags[index]),
                           format_bytes(current.tags[index].bytes));
  }
  return make_failure(errc::out_of_memory, std::move(message));
}

std::string to_string(const PoolStats& stats) {
  std::string text =
      std::format("pool {}: {}, peak {}\n", stats.name, format_usage(stats), format_bytes(stats.peak));
  for (const TagStats& tag : stats.tags) {
    text += std::format("  {:<24} {:>10} in {} blocks, of {} ever allocated", format_tag(tag),
                        format_bytes(tag.bytes), tag.blocks, tag.allocations);
    if (!tag.tag.empty()) {
      using Milliseconds = std::chrono::duration<double, std::milli>;
      text += std::format("; {:.3f} ms allocating, {:.3f} ms freeing",
                          Milliseconds(tag.allocate_time).count(), Milliseconds(tag.free_time).count());
    }
    text += '\n';
  }
  return text;
}

double MemoryStats::pressure() const {
  return total == 0
             ? 0
             : 1 - static_cast<double>(std::min(total, free + reclaimable)) / static_cast<double>(total);
}

std::string to_string(const MemoryStats& stats) {
  std::string text =
      std::format("memory {}: free {}, reclaimable {}, available {}, pressure {:.0f}%\n",
                  format_bytes(stats.total), format_bytes(stats.free), format_bytes(stats.reclaimable),
                  format_bytes(stats.available), 100 * stats.pressure());
  for (const PoolStats& pool : stats.pools) text += to_string(pool);
  return text;
}

PoolStats Pool::stats() const { return state_->stats(); }
void Pool::trim() const { state_->trim(); }
void Pool::reset_peak() const { state_->reset_peak(); }

}  // namespace gantry
