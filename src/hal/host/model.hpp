#pragma once

#include <gantry/machine.hpp>

// A simulated GPU's model. Bandwidths are in bytes per second, derived from a link's type and width.
namespace gantry::hal::host {

double get_host_bandwidth(const PhysicalDevice& gpu);
/// Counting bytes read and bytes written.
double get_memory_bandwidth(const PhysicalDevice& gpu);
double get_link_bandwidth(const Machine& machine, int from, int to);

/// The maximum shared memory per block, in bytes.
std::size_t get_max_shared(const PhysicalDevice& gpu);
bool has_clusters(const PhysicalDevice& gpu);
/// The occupancy of a kernel that is not limited by registers.
std::uint64_t get_blocks_per_multiprocessor(const PhysicalDevice& gpu, std::uint64_t threads,
                                            std::size_t shared);

}  // namespace gantry::hal::host
