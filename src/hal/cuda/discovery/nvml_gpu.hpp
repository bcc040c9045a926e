#pragma once

#include "hal/cuda/discovery/nvml.hpp"

#include <gantry/machine.hpp>
#include <gantry/probes.hpp>

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace gantry::hal::cuda {

/// NVML queries on one GPU or MIG instance. A failed query leaves its property empty. Statuses that describe
/// the GPU and not the query, such as `NVML_ERROR_GPU_IS_LOST`, are recorded.
class NvmlGpu {
 public:
  NvmlGpu(const Nvml& nvml, nvmlDevice_t handle) : nvml_(&nvml), handle_(handle) {}

  nvmlDevice_t get_handle() const { return handle_; }
  bool is_lost() const { return is_lost_; }

  /// Returns the UUID, model, PCI address and MIG mode.
  PhysicalDevice identify();

  /// Adds to CUDA's properties, except for health, usage and NVLinks.
  void describe(PhysicalDevice& gpu);

  /// Adds memory and processes. `has_context` is whether this process holds the GPU's primary context.
  void read_usage(PhysicalDevice& gpu, bool has_context);

  /// Returns whether the health query `name` succeeded, and records it if it failed or was denied.
  bool check_health_query(const char* name, nvmlReturn_t status);

  /// Adds the faults that the recorded statuses imply. Call it after the last query.
  void add_query_errors(Health& health) const;

  /// Sets the current PCIe generation and width.
  void read_pcie(GpuReading& reading);

  template <class Function, class... Arguments>
  nvmlReturn_t call(Function Nvml::* function, Arguments... arguments) {
    return record_status(nvml_->call(function, handle_, arguments...));
  }

  /// For a function whose last parameter is its result.
  template <class Value, class Function, class... Arguments>
  std::optional<Value> get(Function Nvml::* function, Arguments... arguments) {
    Value value{};
    if (call(function, arguments..., &value) != NVML_SUCCESS) return std::nullopt;
    return value;
  }

  /// One of the `NVML_FI_` values that fit an unsigned int. `scope` is a link, for those that take one.
  std::optional<unsigned> get_field(unsigned id, unsigned scope = 0);
  nvmlReturn_t read_field(unsigned id, unsigned scope, unsigned& value);

  /// The first call in a session reads the host topology, which takes over 10 ms.
  std::vector<int> get_cpu_affinity();

 private:
  using ProcessQuery = decltype(Nvml::nvmlDeviceGetComputeRunningProcesses_v3);

  template <class Function>
  std::string get_string(Function Nvml::* function);
  template <class Function, class... Arguments>
  std::vector<int> get_set_bits(Function Nvml::* function, Arguments... arguments);

  std::optional<int> count_mig_instances();
  std::optional<int> get_numa_node();
  /// The same as `check_health_query`, for a fact that MIG hides from unprivileged users.
  bool check_fact_query(const char* name, nvmlReturn_t status);
  nvmlReturn_t record_status(nvmlReturn_t status);
  std::optional<std::multiset<unsigned>> list_process_ids(ProcessQuery Nvml::* query);
  bool is_mps_server(unsigned process_id) const;

  const Nvml* nvml_;
  nvmlDevice_t handle_;
  bool is_lost_ = false;
  bool reset_required_ = false;
  bool inforom_corrupt_ = false;
  std::string failed_queries_;
  std::string denied_queries_;
};

PciAddress to_pci_address(const nvmlPciInfo_t& pci);

}  // namespace gantry::hal::cuda
