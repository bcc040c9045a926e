#pragma once

#include "hal/hal.hpp"

#include <gantry/fault.hpp>

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

namespace gantry::hal::host {

/// The GPU index that denotes the host.
constexpr int no_gpu = -1;

using LinkFaults = std::set<LinkFault>;

/// What executes a copy.
enum class CopyMethod { engine, kernel };

/// The simulated hardware: memory, links, faults and the modelled clocks. Thread-safe.
class SimulatedNode {
 public:
  explicit SimulatedNode(Machine machine);

  const Machine& get_machine() const { return machine_; }

  std::byte* allocate(int gpu, std::size_t bytes);
  void free(std::byte* data, std::size_t bytes) noexcept;
  /// Subtracts `bytes`, which may be negative, from the GPU's free memory. False if too little is free.
  bool account_memory(int gpu, std::int64_t bytes);
  MemorySizes get_memory_sizes(int gpu) const;

  /// Executes `copy` on `gpu`, with the injected faults of the link that the data crosses.
  void transfer(int gpu, const Copy& copy, CopyMethod method);
  double get_modelled_time(int gpu) const;
  /// The PCIe link counts as idle unless it has carried a copy since the last reading.
  GpuReading read_gpu(int gpu);

  ContextSettings get_settings(int gpu) const;
  void apply_settings(int gpu, const ContextSettings& settings);
  bool set_peer_access(int gpu, int peer, bool enable);

  void change_link(int from, int to, const std::function<void(LinkFaults&)>& change);
  /// Clears every `LinkFault::hang`, for when no `Simulation` remains to repair it.
  void release_hangs();
  void inject(GpuFault fault, int gpu);
  bool has_fault(int gpu, GpuFault fault) const;
  /// Whether the link from `gpu` to the owner of `data` has `fault`.
  bool has_fault(int gpu, const void* data, LinkFault fault);
  /// Throws if the GPU is lost and none of its work is still running.
  void check(int gpu) const;

  /// Runs `work` unless the GPU is lost.
  void execute(int gpu, const std::function<void()>& work);
  /// `on_loss` is called once `check` has begun to throw, and never after `remove_loss_callback`.
  void add_loss_callback(int gpu, const std::function<void()>& on_loss);
  void remove_loss_callback(int gpu, const std::function<void()>& on_loss);

 private:
  struct Gpu {
    std::uint64_t free = UINT64_MAX / 2;
    std::uint64_t total = 0;
    bool is_lost = false;
    std::set<GpuFault> faults;
    double modelled_time = 0;
    bool is_pcie_active = false;
    int running_count = 0;
    ContextSettings settings;
    std::set<int> peers;
    std::set<const std::function<void()>*> loss_callbacks;
  };
  struct Allocation {
    std::size_t bytes;
    int gpu;
  };

  Gpu& get_gpu(int gpu) { return gpus_[gpu + 1]; }
  const Gpu& get_gpu(int gpu) const { return gpus_[gpu + 1]; }
  int find_owner(const std::byte* data) const;
  /// The bandwidth of `gpu`'s copies from or to the memory of `other`, without peer access.
  double get_non_peer_bandwidth(int gpu, int other) const;
  void validate_gpu_index(int gpu) const;
  void notify_if_lost(int gpu);

  Machine machine_;
  mutable std::mutex mutex_;
  std::condition_variable faults_changed_;
  std::vector<Gpu> gpus_;  ///< The host first.
  std::map<const std::byte*, Allocation> allocations_;
  std::map<std::pair<int, int>, LinkFaults> links_;
};

}  // namespace gantry::hal::host
