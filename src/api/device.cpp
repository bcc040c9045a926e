#include "api/device_lookup.hpp"
#include "base/checks.hpp"
#include "runtime/build.hpp"
#include "runtime/executor.hpp"

#include <gantry/device.hpp>
#include <gantry/text.hpp>

#include <format>

namespace gantry {

std::size_t detail::DeviceState::get_pool_index(std::string_view name) const {
  for (std::size_t index = 0; index < pools.size(); ++index) {
    if (name.empty() || pools[index]->name() == name) return index;
  }
  std::vector<std::string> names;
  names.reserve(pools.size());
  for (const auto& pool : pools) names.push_back(pool->name());
  throw_unknown_name("pool lookup", "pool", name, endpoint->name, names);
}

const std::string& Device::name() const { return state_->endpoint->name; }
std::size_t Device::index() const { return state_->index_in_group; }
std::optional<int> Device::gpu() const { return state_->endpoint->gpu; }
int Device::multiprocessors() const { return state_->multiprocessors; }

DeviceInfo Device::info() const {
  DeviceInfo info{.model = "CPU",
                  .multiprocessors = multiprocessors(),
                  .max_shared = state_->endpoint->get_device()->get_properties().max_shared};
  if (!gpu()) return info;
  const PhysicalDevice& physical = state_->topology.plan.machine.gpus[*gpu()];
  info.kind = state_->topology.simulated ? DeviceKind::simulated : DeviceKind::cuda;
  info.model = physical.model;
  info.uuid = physical.uuid;
  info.pci = physical.pci;
  info.compute = physical.compute.value_or(Version{});
  return info;
}

void Device::require_compute(Version minimum) const {
  const Version actual = info().compute;
  if (actual >= minimum) return;
  throw Error(errc::unsupported, std::format("{} has compute capability {}, and the application requires {}",
                                             name(), to_string(actual), to_string(minimum)));
}

Stream Device::stream(std::size_t index) const {
  if (index >= state_->streams.size()) {
    detail::throw_invalid_argument("Device::stream: index {}, must be below the stream count {} of {}", index,
                                   state_->streams.size(), name());
  }
  return Stream({state_, &state_->streams[index]});
}

Stream Device::stream(std::string_view set, std::size_t index) const {
  std::size_t remaining_count = index;
  for (detail::StreamState& stream : state_->streams) {
    if (stream.set_name == set && remaining_count-- == 0) return Stream({state_, &stream});
  }
  std::vector<std::string> names;
  for (const StreamSet& each : detail::get_group_config(state_->topology, state_->endpoint->index).streams) {
    names.push_back(std::format("{} of {}", each.count, each.name));
  }
  detail::throw_unknown_name("Device::stream", "stream", std::format("{}.{}", set, index), name(), names);
}

std::vector<Stream> Device::streams() const {
  std::vector<Stream> result;
  result.reserve(state_->streams.size());
  for (std::size_t index = 0; index < state_->streams.size(); ++index) result.push_back(stream(index));
  return result;
}

Pool Device::pool(std::string_view name) const { return Pool(state_->pools[state_->get_pool_index(name)]); }
Pool Device::pinned_pool() const { return Pool(state_->endpoint->pinned_pool); }

detail::Allocation Device::allocate_pinned_bytes(std::size_t bytes, const AllocateOptions& options) const {
  if (!options.pool.empty())
    detail::throw_invalid_argument(
        "allocate_pinned: options.pool {}, must be empty because pinned memory has one pool",
        quote(options.pool));
  state_->streams.front().require_alive();
  if (bytes == 0) return {};
  detail::PoolState& pool = *state_->endpoint->pinned_pool;
  detail::BlockRef block = pool.allocate(pool.get_shared_cache(), bytes, options.tag);
  if (block.get() == nullptr) pool.make_out_of_memory_failure(bytes)->raise();
  std::byte* data = block.get()->data;
  if (options.zero) std::memset(data, 0, bytes);
  return {std::move(block), data};
}

boost::asio::any_io_executor Device::get_executor() const {
  state_->executor->fork_guard.require_same_process();
  if (state_->executor->is_stopped()) detail::make_closed_failure()->raise();
  return state_->executor->get_asio_executor();
}

Future Device::run_step(std::function<void()> step) const {
  return Future(detail::schedule_step(state_->executor, {}, std::move(step)));
}

Future Device::done() const {
  std::vector<Future> futures;
  for (const Stream& stream : streams()) futures.push_back(stream.done());
  return when_all(futures);
}

Future Device::lost() const { return Future(state_->lost->at(1)); }

}  // namespace gantry
