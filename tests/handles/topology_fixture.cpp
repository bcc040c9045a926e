#include "topology_fixture.hpp"

#include <thread>

Machine make_uuids_unique(Machine machine) {
  static int machine_count = 0;
  const std::string suffix = "-" + std::to_string(++machine_count);
  for (PhysicalDevice& gpu : machine.gpus) gpu.uuid += suffix;
  return machine;
}

TopologyFixture::TopologyFixture(const std::string& settings, Duration stall_timeout)
    : node(make_uuids_unique(load_nvswitch_machine())),
      topology(open_topology(
          node, "{groups: {g: {" + settings + "}}, links: []}",
          {.timeout = test_timeout, .link_timeout = test_timeout, .stall_timeout = stall_timeout})),
      group(topology.group("g")) {}
