#pragma once

#include "sync/backoff.hpp"
#include "sync/spin_lock.hpp"

#include <functional>
#include <memory>

namespace gantry::detail {

class Dispatcher;
class StreamQueue;

/// Pauses dispatch on all streams of one GPU until their in-flight work completes. `cuGraphInstantiate` may
/// wait for all running kernels while it blocks other driver calls, so it must run only while the GPU is
/// idle.
class GpuQuiescer {
 public:
  explicit GpuQuiescer(const std::vector<std::weak_ptr<StreamQueue>>& queues) : queues_(queues) {}

  /// No thread begins to dispatch while this is true.
  bool is_active() const { return lock_.is_locked(); }
  /// Calls `work` once all dispatched work has completed, if that is estimated to take at most `max_wait`,
  /// and does not time out. This thread holds the dispatch lock of `caller`. After a timeout, or false from
  /// `work`, calls do nothing for a retry delay.
  void try_run_while_idle(Dispatcher& caller, Clock::duration max_wait, const std::function<bool()>& work);

 private:
  const std::vector<std::weak_ptr<StreamQueue>>& queues_;
  SpinLock lock_;  ///< Held throughout a call. It guards the members below.
  Instant next_attempt_{};
  Clock::duration retry_delay_{};
};

}  // namespace gantry::detail
