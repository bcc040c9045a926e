#pragma once

#include "stream/gpu_quiescer.hpp"
#include "sync/queue_contention_monitor.hpp"

namespace gantry::detail {

/// What all streams of one physical GPU share, across its slices. The `cpu` device has one too. It is set up
/// before the first submission.
struct GpuState {
  /// Its point 1 fails with the cause when the GPU is lost.
  std::shared_ptr<TimelineState> device_loss;
  std::shared_ptr<QueueContentionMonitor> contention_monitor = std::make_shared<QueueContentionMonitor>();
  std::vector<std::weak_ptr<StreamQueue>> queues;
  GpuQuiescer quiescer{queues};
};

}  // namespace gantry::detail
