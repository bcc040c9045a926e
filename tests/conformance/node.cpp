#include "node.hpp"

#include <cuda_runtime_api.h>

#include <format>

namespace {

const Instance& get_hardware_instance() {
  static const Instance instance = Instance::discover();
  if (instance.physical_devices().empty()) SKIP("this machine has no GPU");
  cudaSetDevice(0);  // Retains the primary context across tests; creating it dominates their run time.
  return instance;
}

// Lazy loading waits for running kernels, so it would block behind a closed gate.
void load_kernels(const Device& device) {
  device.preload(kernels::hash_combine(), kernels::hash_combine_mixed(), kernels::hash_combine_wide(),
                 kernels::hash_combine_from(), kernels::increment(), kernels::noop());
}

}  // namespace

bool is_gpu_backend() {
  const char* backend = std::getenv("GANTRY_TEST_BACKEND");
  return backend != nullptr && std::string_view(backend) == "cuda";
}

void require_gpu(const char* reason) {
  if (!is_gpu_backend()) SKIP("needs a GPU: " << reason);
  get_hardware_instance();
}

void require_simulation(const char* reason) {
  if (is_gpu_backend()) SKIP("needs the simulation: " << reason);
}

Simulation make_simulation(const std::string& machine) {
  return Simulation(load_machine("config/machines/" + machine + ".yaml"));
}

Topology open_topology(const Simulation& simulation, const std::string& config, const OpenOptions& options) {
  const Instance instance = simulation.instance();
  return instance.open(plan(parse_config(config), instance.machine()), options);
}

Topology open_node(int device_count, const std::string& group_settings, const std::string& top_level_settings,
                   const OpenOptions& options) {
  const std::string config =
      std::format("groups: {{main: {{count: {}, slices: {}, {}}}}}\n{}", is_gpu_backend() ? 1 : device_count,
                  is_gpu_backend() ? device_count : 1, group_settings, top_level_settings);
  if (!is_gpu_backend()) return open_topology(make_simulation(), config, options);
  Topology topology =
      get_hardware_instance().open(plan(parse_config(config), get_hardware_instance().machine()), options);
  load_kernels(topology.devices()[0]);
  return topology;
}
