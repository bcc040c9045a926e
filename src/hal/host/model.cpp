#include "hal/host/model.hpp"

#include <gantry/facts.hpp>

#include <algorithm>
#include <cmath>

namespace gantry::hal::host {
namespace {

/// The fraction of a link's raw rate that a copy achieves.
constexpr double efficiency = 0.86;

int get_major_version(const PhysicalDevice& gpu) { return gpu.compute.value_or(Version{9}).major; }

/// The limit on resident blocks per SM, for any block size.
std::uint64_t get_max_blocks(const PhysicalDevice& gpu) {
  const Version compute = gpu.compute.value_or(Version{9});
  if (compute == Version{8, 9} || compute.major >= 11) return 24;
  return compute == Version{7, 5} || (compute.major == 8 && compute.minor > 0) ? 16 : 32;
}

}  // namespace

double get_host_bandwidth(const PhysicalDevice& gpu) {
  const double lane = std::ldexp(1e9, gpu.pcie_gen.value_or(5) - 3);
  return efficiency * lane * gpu.pcie_width.value_or(16);
}

double get_memory_bandwidth(const PhysicalDevice& gpu) {
  if (get_major_version(gpu) <= 7) return 0.8e12;
  if (get_major_version(gpu) == 8) return 1.4e12;
  return get_major_version(gpu) == 9 ? 3e12 : 6.5e12;
}

double get_link_bandwidth(const Machine& machine, int from, int to) {
  const int nvlinks = usable_nvlinks(machine, from, to).value_or(0);
  if (nvlinks > 0) return efficiency * nvlinks * (get_major_version(machine.gpus[from]) >= 10 ? 50e9 : 25e9);
  return std::min(get_host_bandwidth(machine.gpus[from]), get_host_bandwidth(machine.gpus[to]));
}

std::size_t get_max_shared(const PhysicalDevice& gpu) {
  const Version compute = gpu.compute.value_or(Version{9});
  if (compute < Version{8}) return (compute == Version{7} ? 96 : 64) << 10;
  if (compute == Version{8}) return 163 << 10;
  return (compute.major == 8 || compute.major >= 12 ? 99 : 227) << 10;
}

bool has_clusters(const PhysicalDevice& gpu) { return get_major_version(gpu) >= 9; }

std::uint64_t get_blocks_per_multiprocessor(const PhysicalDevice& gpu, std::uint64_t threads,
                                            std::size_t shared) {
  const std::uint64_t warps = (threads + 31) / 32;
  return std::min<std::uint64_t>({get_max_blocks(gpu),
                                  gpu.threads_per_multiprocessor.value_or(2048) / 32 / warps,
                                  get_max_shared(gpu) / std::max<std::size_t>(shared, 1)});
}

}  // namespace gantry::hal::host
