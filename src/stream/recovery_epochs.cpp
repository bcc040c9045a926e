#include "stream/recovery_epochs.hpp"

#include <algorithm>

namespace gantry::detail {

struct RecoveryEpochs::Epoch {
  Epoch(std::shared_ptr<TimelineState> timeline, std::uint64_t first)
      : stream(std::move(timeline)), first_value(first) {}
  ~Epoch() {
    if (last_value) stream->erase_failures(first_value, *last_value);
  }

  std::shared_ptr<TimelineState> stream;
  std::uint64_t first_value;
  std::optional<std::uint64_t> last_value;
};

RecoveryEpochs::RecoveryEpochs(const std::shared_ptr<TimelineState>& stream) {
  add_epoch(stream, 0);
  first_pointer_ = current_pointer_;
}

void RecoveryEpochs::add_epoch(const std::shared_ptr<TimelineState>& stream, std::uint64_t first_value) {
  const auto epoch = std::make_shared<Epoch>(stream, first_value);
  std::shared_ptr<TimelineState> pointer(epoch, stream.get());
  const std::scoped_lock lock(lock_);
  while (entries_.size() > 1 && stream->is_reached(entries_[1].first_value)) entries_.pop_front();
  entries_.push_back({first_value, pointer});
  current_ = epoch.get();
  current_pointer_.swap(pointer);
}

std::shared_ptr<const void> RecoveryEpochs::begin_epoch(std::uint64_t first_value) {
  std::shared_ptr<Epoch> previous(current_pointer_, current_);
  add_epoch(previous->stream, first_value);
  previous->last_value = first_value - 1;
  has_recovered_ = true;
  return previous;
}

Point RecoveryEpochs::get_point(std::uint64_t value) const {
  if (!has_recovered_) {
    if (auto pointer = first_pointer_.lock()) return {std::move(pointer), value};
  }
  const std::scoped_lock lock(lock_);
  auto entry = std::ranges::upper_bound(entries_, value, {}, &Entry::first_value);
  if (entry != entries_.begin()) --entry;
  for (;; ++entry) {  // The last entry is the current epoch, which is alive.
    if (auto pointer = entry->pointer.lock())
      return {std::move(pointer), std::max(value, entry->first_value)};
  }
}

}  // namespace gantry::detail
