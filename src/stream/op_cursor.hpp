#pragma once

#include "stream/graph_key.hpp"
#include "stream/submission_queue.hpp"

namespace gantry::detail {

/// The ops that the dispatcher has taken from the `SubmissionQueue`, and its position in them. The dispatch
/// lock guards it.
class OpCursor {
 public:
  /// Takes more ops unless enough for a full graph remain, and returns whether there is a next op. With
  /// `takes_all` it also takes a long backlog.
  bool refill(SubmissionQueue& submissions, bool takes_all) {
    if (get_remaining_ops().size() >= max_launches_per_graph) return true;
    // One short batch costs less than moving a long backlog behind it.
    const std::size_t max_op_count =
        next_ < ops_.size() && !takes_all ? 4 * max_launches_per_graph : SIZE_MAX;
    if (!submissions.try_take_ops(new_ops_, max_op_count)) return true;
    if (next_ == ops_.size()) {
      ops_.swap(new_ops_);
      next_ = 0;
    } else if (!new_ops_.empty()) {
      ops_.erase(ops_.begin(), ops_.begin() + static_cast<std::ptrdiff_t>(std::exchange(next_, 0)));
      ops_.insert(ops_.end(), std::make_move_iterator(new_ops_.begin()),
                  std::make_move_iterator(new_ops_.end()));
    }
    new_ops_.clear();
    return next_ < ops_.size();
  }

  std::span<const Op> get_remaining_ops() const { return std::span(ops_).subspan(next_); }
  /// The submission of the op at `offset` in `get_remaining_ops()`.
  std::uint64_t get_submission_at(std::size_t offset) const {
    return submission_count_ + 1 + std::ranges::count(get_remaining_ops().first(offset), true, &Op::is_last);
  }

  /// Returns the op that it moves past.
  Op& advance() {
    Op& op = ops_[next_++];
    ++op_count_;
    if (op.is_last) {
      ++submission_count_;
      op_count_at_submission_end_ = op_count_;
    }
    return op;
  }
  /// Removes all ops, for the caller to destroy.
  Ops extract_ops() {
    next_ = 0;
    return std::exchange(ops_, {});
  }

  /// These count what has been dispatched or skipped.
  std::uint64_t get_submission_count() const { return submission_count_; }
  std::uint64_t get_op_count() const { return op_count_; }
  std::uint64_t get_op_count_at_submission_end() const { return op_count_at_submission_end_; }

 private:
  Ops ops_;
  Ops new_ops_;  ///< Empty between calls. It keeps its capacity.
  std::size_t next_ = 0;
  std::uint64_t submission_count_ = 0;
  std::uint64_t op_count_ = 0;
  std::uint64_t op_count_at_submission_end_ = 0;
};

}  // namespace gantry::detail
