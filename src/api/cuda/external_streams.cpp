// Synchronization with external CUDA streams.
#include "runtime/executor.hpp"
#include "runtime/state.hpp"
#include "sync/wait.hpp"

#include <gantry/device.hpp>

namespace gantry {

CudaStream Stream::cuda_stream() const {
  CudaStream handle = nullptr;
  state_->with_hal_stream([&](hal::Stream& stream) { handle = stream.get_cuda_stream(); });
  state_->queue->stop_batching();
  flush();
  return handle;
}

Future Device::future_of(CudaStream external_stream) const {
  const std::shared_ptr<hal::Event> event = state_->endpoint->get_device()->create_event();
  event->record(external_stream);
  const auto timeline =
      std::make_shared<detail::TimelineState>(state_->executor, "work on an external stream");
  state_->topology.register_timeline(timeline);
  state_->progress->poll_until([event, timeline, device_loss = state_->gpu_state->device_loss] {
    try {
      if (!event->is_complete()) return false;
      timeline->advance(1);
    } catch (const Error& error) {
      const detail::FailurePtr cause = detail::make_failure(error.code(), error.what());
      if (detail::is_device_loss(error.code())) device_loss->fail(cause);
      timeline->fail(cause);
    }
    return true;
  });
  return Future(timeline->at(1));
}

void Device::make_wait(CudaStream external_stream, const Future& future) const {
  const detail::Point& point = future.point();
  detail::require_same_process(point);
  auto* queue = dynamic_cast<detail::StreamQueue*>(point.timeline.get());
  if (queue != nullptr && queue->get_device_loss() == state_->gpu_state->device_loss) {
    queue->request_event(point.value);
    detail::wait_until(queue->get_dispatch_point(point.value));
    if (const auto event = detail::is_reached(point) ? nullptr : queue->get_event_after(point.value)) {
      event->block_stream(external_stream);
      // Later work may be ordered through `external_stream`, which the validation layer cannot observe.
      if (state_->topology.observer) state_->topology.observer->on_host_sync(point);
      return;
    }
  }
  future.wait();
}

}  // namespace gantry
