// The number of hardware queues follows CUDA_DEVICE_MAX_CONNECTIONS.
#include "runtime/state.hpp"
#include "topologies.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <cstdlib>

namespace {

/// Sets the variable, or unsets it for a null `value`, until it is destroyed.
class ScopedMaxConnections {
 public:
  explicit ScopedMaxConnections(const char* value) {
    if (const char* current = std::getenv(name)) previous_ = current;
    set_value(value);
  }
  ScopedMaxConnections(const ScopedMaxConnections&) = delete;
  ScopedMaxConnections& operator=(const ScopedMaxConnections&) = delete;
  ~ScopedMaxConnections() { set_value(previous_ ? previous_->c_str() : nullptr); }

 private:
  static constexpr const char* name = "CUDA_DEVICE_MAX_CONNECTIONS";
  static void set_value(const char* value) { value != nullptr ? setenv(name, value, 1) : unsetenv(name); }

  std::optional<std::string> previous_;
};

}  // namespace

TEST_CASE("the hardware queue count is 8 unless the variable is from 1 to 32") {
  const auto [value, expected] = GENERATE(table<const char*, std::size_t>(
      {{nullptr, 8}, {"1", 1}, {"32", 32}, {"", 8}, {"0", 8}, {"33", 8}, {"-1", 8}, {"4x", 8}}));
  const ScopedMaxConnections variable(value);
  CHECK(detail::read_hardware_queue_count() == expected);
}

TEST_CASE("two busy streams contend for one hardware queue, but not for two") {
  const auto [value, expected] = GENERATE(table<const char*, bool>({{"1", true}, {"2", false}}));
  const ScopedMaxConnections variable(value);
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "groups: {g: {count: 1, streams: 2}}");
  const Device device = topology.device("g.0");
  node->injected_errors["cuEventQuery"] = CUDA_ERROR_NOT_READY;
  for (const Stream& stream : device.streams()) {
    stream.native({}, [](Native&) {});  // Not awaited, so the next submission ends in an event.
    stream.native({}, [](Native&) {});
    stream.flush();
  }
  const detail::ProgressThread& progress = *device.state()->progress;
  CHECK(wait_until([&] {
    return progress.get_busy_client_count() == 2 &&
           progress.get_contention_monitor()->is_contended() == expected;
  }));
  node->injected_errors.clear();
}
