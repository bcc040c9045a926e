#include "stream/completion_tracker.hpp"

#include "base/checks.hpp"

namespace gantry::detail {

CompletionActions& CompletionTracker::get_next_actions() {
  if (!next_actions_) next_actions_ = std::make_unique<CompletionActions>();
  return *next_actions_;
}

void CompletionTracker::add_host_finalizer(std::function<void()> finalizer) {
  get_next_actions().host_finalizers.push_back(std::move(finalizer));
  ++host_finalizer_count_;
}

void CompletionTracker::add_marker(std::uint64_t submission, std::uint64_t op_count, MarkerKind kind) {
  GANTRY_ASSERT(op_count >= marked_op_count_);
  counter_marker_count_ += kind == MarkerKind::counter;
  const std::scoped_lock lock(lock_);
  GANTRY_ASSERT(markers_.empty() || submission >= markers_.back().submission);
  markers_.push_back({counter_marker_count_ + (kind == MarkerKind::event), kind, submission, op_count,
                      std::move(next_actions_)});
  if (markers_.size() == 1) update_submission_to_query();
  marked_op_count_.store(op_count, std::memory_order_relaxed);
  added_marker_count_.store(added_marker_count_.load(std::memory_order_relaxed) + 1,
                            std::memory_order_release);
}

void CompletionTracker::update_submission_to_query() {
  GANTRY_ASSERT(lock_.is_locked());
  const bool is_event = !markers_.empty() && markers_.front().kind == MarkerKind::event;
  submission_to_query_.store(is_event ? markers_.front().submission : 0, std::memory_order_relaxed);
}

void CompletionTracker::confirm_event(std::uint64_t submission) {
  std::uint64_t confirmed = confirmed_submission_;
  while (confirmed < submission && !confirmed_submission_.compare_exchange_weak(confirmed, submission)) {
  }
}

bool CompletionTracker::retire_markers(bool is_blocking, DeferredReleases* releases) {
  if (is_empty()) return false;
  DeferredReleases local_releases;
  if (releases == nullptr) releases = &local_releases;

  std::unique_lock lock(lock_, std::defer_lock);
  if (is_blocking) lock.lock();
  if ((!is_blocking && !lock.try_lock()) || stream_ == nullptr) return false;

  const auto is_oldest_complete = [this, counter_value = stream_->get_completed_count()] {
    if (markers_.empty()) return false;
    const Marker& marker = markers_.front();
    return marker.counter_value <= counter_value ||
           (marker.kind == MarkerKind::event && marker.submission <= confirmed_submission_);
  };
  if (!is_oldest_complete()) return false;

  std::uint64_t submission = 0;
  std::uint64_t op_count = 0;
  std::uint64_t marker_count = retired_marker_count_.load(std::memory_order_relaxed);
  for (; is_oldest_complete(); ++marker_count, markers_.pop_front()) {
    Marker& marker = markers_.front();
    submission = marker.submission;
    op_count = marker.op_count;
    if (!marker.actions) continue;
    for (const auto& [producer, completed] : marker.actions->producers) producer->confirm_event(completed);
    for (const auto& [failed, cause] : marker.actions->failures) timeline_.set_failure(failed, cause);
    for (const auto& finalize : marker.actions->host_finalizers) {
      if (!has_failed_) finalize();
      --host_finalizer_count_;
    }
    releases->push_back(std::move(marker.actions));
  }
  update_submission_to_query();
  if (observer_ != nullptr) observer_->on_completed(stream_index_, submission);
  retired_op_count_.store(op_count, std::memory_order_release);
  timeline_.advance(submission);
  retired_marker_count_.store(marker_count, std::memory_order_release);
  return true;
}

void CompletionTracker::check_health() {
  const std::scoped_lock lock(health_mutex_);
  if (stream_ != nullptr) stream_->check_health();
}

void CompletionTracker::fail_pending(const FailurePtr& cause, DeferredReleases& releases) {
  retire_markers(true, &releases);
  const std::scoped_lock lock(lock_);
  has_failed_ = true;
  timeline_.fail(cause);
}

void CompletionTracker::detach_stream(DeferredReleases& releases) {
  releases.push_back(std::move(next_actions_));
  const std::scoped_lock lock(health_mutex_, lock_);
  stream_ = nullptr;
  for (Marker& marker : std::exchange(markers_, {})) releases.push_back(std::move(marker.actions));
  update_submission_to_query();
  retired_marker_count_ = added_marker_count_.load();
}

}  // namespace gantry::detail
