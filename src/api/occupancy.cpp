// Occupancy queries, and launch shapes derived from them.
#include "command/launch_builder.hpp"
#include "runtime/state.hpp"

#include <gantry/device.hpp>

namespace gantry {

std::uint64_t Device::count_resident_blocks(const detail::KernelCode& code, Extent block,
                                            std::size_t shared) const {
  state_->topology.validate_kernel(code);
  const std::shared_ptr<hal::Device> device = state_->endpoint->get_device();
  const hal::Function& function = device->load_function(code, {});
  detail::validate_shape({1, block, shared}, function);
  return device->get_resident_block_count(function, block, shared);
}

Shape Device::get_max_occupancy_shape(const detail::KernelCode& code, std::size_t elements,
                                      std::size_t shared) const {
  constexpr std::uint32_t warp_size = 32;
  // Among block sizes of equal occupancy, this one distributes a small element count best.
  constexpr std::uint32_t preferred_block_size = 256;
  state_->topology.validate_kernel(code);
  const std::shared_ptr<hal::Device> device = state_->endpoint->get_device();
  const hal::Function& function = device->load_function(code, {});
  std::uint32_t best_block_size = std::min(warp_size, function.max_threads);
  detail::validate_shape({1, best_block_size, shared}, function);

  std::uint64_t max_resident_threads = 0;
  for (std::uint32_t block_size = warp_size; block_size <= function.max_threads; block_size += warp_size) {
    const std::uint64_t resident_threads =
        block_size * device->get_resident_block_count(function, block_size, shared);
    if (resident_threads > max_resident_threads ||
        (resident_threads == max_resident_threads && block_size <= preferred_block_size))
      best_block_size = block_size;
    max_resident_threads = std::max(max_resident_threads, resident_threads);
  }

  // Zero elements still take one block, since a launch cannot be empty.
  const std::size_t cluster_size = std::max<std::size_t>(function.mode.cluster[0], 1);
  const std::size_t cluster_count =
      (std::max<std::size_t>(elements, 1) - 1) / (best_block_size * cluster_size) + 1;
  const Shape shape{cluster_count * cluster_size, best_block_size, shared};
  detail::validate_shape(shape, function);
  return shape;
}

}  // namespace gantry
