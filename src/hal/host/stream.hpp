#pragma once

#include "hal/host/simulated_node.hpp"

namespace gantry::hal::host {

struct HostFunction final : Function {
  std::function<void(const Shape& shape, const std::byte* arguments)> run;
};

/// A stream is a thread, started on first use, that runs its work in order and sleeps when it is idle.
std::unique_ptr<Stream> make_stream(std::shared_ptr<SimulatedNode> node, int gpu, Priority priority,
                                    std::function<void()> on_progress);
std::unique_ptr<Event> make_event();

}  // namespace gantry::hal::host
