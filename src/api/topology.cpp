#include "api/device_lookup.hpp"
#include "runtime/executor.hpp"
#include "runtime/state.hpp"
#include "sync/host_timeline.hpp"

#include <gantry/text.hpp>
#include <gantry/topology.hpp>

#include <boost/asio/append.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/system_executor.hpp>

namespace gantry {
namespace {

std::size_t find_group_index(const std::vector<PlannedGroup>& groups, std::string_view name) {
  const auto found = std::ranges::find(groups, name, &PlannedGroup::name);
  if (found != groups.end()) return found - groups.begin();
  std::vector<std::string> names;
  names.reserve(groups.size());
  for (const PlannedGroup& each : groups) names.push_back(each.name);
  detail::throw_unknown_name("Topology::group", "group", name, "the topology", names);
}

Device make_device(detail::TopologyState& state, std::size_t index) {
  return Device(state.share(state.devices[index]));
}

Group make_group(detail::TopologyState& state, const PlannedGroup& planned) {
  std::vector<Device> members;
  members.reserve(planned.devices.size());
  for (const std::size_t index : planned.devices) members.push_back(make_device(state, index));
  return {planned.name, std::move(members)};
}

}  // namespace

Topology& Topology::operator=(Topology&& other) noexcept {
  if (this == &other) return *this;
  close();
  state_ = std::move(other.state_);
  return *this;
}

Topology::~Topology() { close(); }

const std::shared_ptr<detail::TopologyState>& Topology::get_state() const {
  if (!state_) detail::throw_invalid_argument("Topology: the object was moved from");
  return state_;
}

Group Topology::group(std::string_view name) const {
  return make_group(*get_state(), plan().groups[find_group_index(plan().groups, name)]);
}
Device Topology::device(std::string_view name) const {
  return make_device(*get_state(), detail::find_device_index(plan(), name));
}

std::vector<Group> Topology::groups() const {
  std::vector<Group> result;
  for (const PlannedGroup& planned : plan().groups) result.push_back(make_group(*state_, planned));
  return result;
}

std::vector<Device> Topology::devices() const {
  std::vector<Device> result;
  for (detail::DeviceState& device : get_state()->devices) result.emplace_back(state_->share(device));
  return result;
}

const Plan& Topology::plan() const { return get_state()->plan; }
bool Topology::simulated() const { return get_state()->simulated; }
const Findings& Topology::findings() const { return get_state()->findings; }
const std::vector<PlannedLink>& Topology::links() const { return get_state()->links; }

Timeline Topology::timeline(const std::string& name) const {
  get_state()->fork_guard.require_same_process();
  auto timeline =
      std::make_shared<detail::HostTimeline>(get_state()->devices.front().executor, quote(name), true);
  if (state_->observer) state_->observer->on_timeline_created(*timeline);
  state_->register_timeline(timeline);
  return Timeline(std::move(timeline));
}

void Topology::on_error(std::function<void(std::exception_ptr)> handler) const {
  get_state()->errors->set_handler(std::move(handler));
}

error_code Topology::close(Duration grace) noexcept {
  // A copy, because a handler that runs meanwhile may destroy this object.
  const std::shared_ptr<detail::TopologyState> topology_state = state_;
  return topology_state ? topology_state->close(grace) : error_code{};
}

void detail::InitiateClose::operator()(boost::asio::any_completion_handler<void(error_code)> handler) const {
  namespace asio = boost::asio;
  auto work = asio::prefer(asio::get_associated_executor(handler, asio::system_executor{}),
                           asio::execution::outstanding_work.tracked);
  std::thread([topology_state = topology, timeout = grace, executor = std::move(work),
               completion_handler = std::move(handler)]() mutable {
    const error_code result = topology_state->close(timeout);
    const std::shared_ptr<ErrorChannel> errors = std::exchange(topology_state, nullptr)->errors;
    try {
      // The system executor would run it inline too, but would terminate the process if it threw.
      if (executor == asio::any_completion_executor(asio::system_executor{}))
        return completion_handler(result);
      asio::dispatch(executor, asio::append(std::move(completion_handler), result));
    } catch (...) {
      errors->report(std::current_exception());
    }
  }).detach();
}

}  // namespace gantry
