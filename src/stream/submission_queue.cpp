#include "stream/submission_queue.hpp"

#include "base/checks.hpp"
#include "sync/tuning.hpp"

#include <algorithm>

namespace gantry::detail {

void SubmissionQueue::push(Ops& ops) {
  constexpr std::size_t checkpoint_count = 16;  // They span a full stream.
  if (ops.empty()) ops.emplace_back();
  ops.back().is_last = true;
  if (std::ranges::any_of(ops, [](const Op& op) { return std::holds_alternative<CallOp>(op.operation); }))
    last_callable_submission_.store(submission_count_ + 1, std::memory_order_relaxed);

  const std::scoped_lock lock(lock_);
  op_count_.store(op_count_.load(std::memory_order_relaxed) + ops.size(), std::memory_order_relaxed);
  if (ops_.empty()) {
    ops_.swap(ops);
  } else {
    ops_.insert(ops_.end(), std::make_move_iterator(ops.begin()), std::make_move_iterator(ops.end()));
    ops.clear();
  }
  ++submission_count_;
  if (checkpoints_.empty() ||
      op_count_ - checkpoints_.back().op_count >= tuning.dispatch.max_pending_ops / checkpoint_count) {
    checkpoints_.push_back({op_count_, submission_count_});
    if (checkpoints_.size() > checkpoint_count) checkpoints_.pop_front();
  }
}

bool SubmissionQueue::try_take_ops(Ops& ops, std::size_t max_op_count) {
  GANTRY_ASSERT(ops.empty());
  const std::scoped_lock lock(lock_);
  if (ops_.size() > max_op_count) return false;
  ops.swap(ops_);
  return true;
}

std::uint64_t SubmissionQueue::get_low_watermark() {
  const std::scoped_lock lock(lock_);
  const std::uint64_t op_count = op_count_ - std::min(op_count_.load(), tuning.dispatch.max_pending_ops / 2);
  const auto checkpoint = std::ranges::lower_bound(checkpoints_, op_count, {}, &Checkpoint::op_count);
  return checkpoint != checkpoints_.end() ? checkpoint->submission : submission_count_.load();
}

}  // namespace gantry::detail
