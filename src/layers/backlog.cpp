#include "layers/backlog.hpp"

#include <algorithm>

namespace gantry::detail {

void Backlog::add(BacklogEntry entry) {
  const StreamPosition position{entry.stream, entry.value};
  for (const PointRef& signal : entry.signals) {
    const auto [existing, is_inserted] = signalers_.try_emplace(signal, position);
    if (existing->second && existing->second->stream != position.stream) existing->second.reset();
    for (auto& [stream, search] : searches_) {
      if (is_inserted && search.waiters.contains(existing->first)) search.worklist.push_back(position);
    }
  }
  queues_[position.stream].push_back(std::move(entry));
}

void Backlog::pop_entry(std::size_t stream) {
  std::deque<BacklogEntry>& queue = queues_.at(stream);
  for (const PointRef& signal : queue.front().signals) signalers_.erase(signal);
  // Every entry of the initial traversal is removed by now, so the cost of a new search is amortized.
  if (const auto search = searches_.find(stream);
      search != searches_.end() && search->second.start_value <= queue.front().value)
    searches_.erase(search);
  queue.pop_front();
  if (queue.empty()) queues_.erase(stream);
}

void Backlog::clear() {
  queues_.clear();
  signalers_.clear();
  searches_.clear();
}

std::optional<Backlog::Cycle> Backlog::find_cycle(const BacklogEntry& newest) {
  if (newest.signals.empty() || !find_waiter(newest)) return std::nullopt;
  // A resumed search may have followed waits that have since completed, so confirm with a new search.
  searches_.erase(newest.stream);
  const auto waiter = find_waiter(newest);
  if (!waiter) return std::nullopt;
  searches_.erase(newest.stream);
  if (waiter->stream == newest.stream && waiter->value == newest.value) return Cycle{newest, false};
  return Cycle{*std::ranges::find(queues_.at(waiter->stream), waiter->value, &BacklogEntry::value),
               waiter->is_via_allocation};
}

std::optional<Backlog::StreamPosition> Backlog::find_signaler(const PointRef& point_ref) const {
  if (const auto stream = Ordering::get_stream_index(point_ref))
    return StreamPosition{*stream, point_ref.value};
  const auto found = signalers_.find(point_ref);
  return found != signalers_.end() ? found->second : std::nullopt;
}

std::optional<Backlog::StreamPosition> Backlog::find_waiter(const BacklogEntry& newest) {
  Search& search = searches_.try_emplace(newest.stream, Search{newest.value}).first->second;
  search.worklist.push_back({newest.stream, newest.value});
  visit(newest, false, search);
  while (!search.worklist.empty()) {
    const StreamPosition position = search.worklist.back();
    search.worklist.pop_back();
    const auto queue = queues_.find(position.stream);
    if (queue == queues_.end()) continue;
    const std::deque<BacklogEntry>& entries = queue->second;
    for (auto entry = std::make_reverse_iterator(
             std::ranges::upper_bound(entries, position.value, {}, &BacklogEntry::value));
         entry != entries.rend() && !search.visited.covers(position.stream, entry->value); ++entry)
      visit(*entry, position.is_via_allocation, search);
    search.visited.merge(position.stream, std::min(position.value, entries.back().value));
  }
  for (const PointRef& signal : newest.signals) {
    const auto waiter = search.waiters.find(signal);
    if (waiter != search.waiters.end() && !signalers_.contains(waiter->first)) return waiter->second;
  }
  return std::nullopt;
}

void Backlog::visit(const BacklogEntry& entry, bool is_via_allocation, Search& search) const {
  for (const PointRef& allocation : entry.allocations) {
    if (const auto stream = Ordering::get_stream_index(allocation))
      search.worklist.push_back({*stream, allocation.value, true});
  }
  for (std::vector<PointRef> waits = entry.waits; !waits.empty();) {
    const PointRef wait = std::move(waits.back());
    waits.pop_back();
    if (ordering_.find_predecessors(wait)) continue;
    if (const auto position = find_signaler(wait)) {
      search.worklist.push_back({position->stream, position->value, is_via_allocation});
    } else if (search.waiters.try_emplace(wait, entry.stream, entry.value, is_via_allocation).second) {
      Ordering::append_inputs(wait, waits);
    }
  }
}

}  // namespace gantry::detail
