#include "stream/graph_key.hpp"

#include <boost/container_hash/hash.hpp>

#include <algorithm>

namespace gantry::detail {

GraphKey GraphKey::make_exact(std::span<const Op> launches, std::uint64_t multiprocessor_count) {
  GraphKey key{launches.size()};
  bool has_concurrent_markers = false;
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const hal::Launch& launch = get_launch(launches[index]);
    const std::uint64_t block_count = launch.shape.grid.count();
    // A marker kernel needs a free SM, so it must not race with a kernel that could occupy all of them.
    if (has_concurrent_markers && block_count >= multiprocessor_count) {
      key.marker_waits.set(index);
      has_concurrent_markers = false;
    }
    if (launches[index].is_last && index + 1 < launches.size()) {
      key.markers.set(index);
      has_concurrent_markers = true;
    }
    const std::uint64_t shape_hash = block_count * 1031 + launch.shape.block.count();
    key.kernel_hash ^=
        reinterpret_cast<std::uintptr_t>(launch.function) ^ (shape_hash << 20) ^ launches[index].replay_id;
    key.kernel_hash = key.kernel_hash * 0x9e3779b97f4a7c15 + 1;
  }
  return key;
}

GraphKey GraphKey::make_fully_marked(std::span<const Op> launches, std::uint64_t multiprocessor_count) {
  GraphKey key{launches.size(), ~LaunchFlags{} >> (max_launches_per_graph + 1 - launches.size())};
  const auto occupies_device = [=](const Op& op) {
    return get_launch(op).shape.grid.count() >= multiprocessor_count;
  };
  if (std::ranges::any_of(launches, occupies_device)) key.marker_waits = key.markers << 1;
  return key;
}

std::size_t GraphKey::Hash::operator()(const GraphKey& key) const {
  const std::hash<LaunchFlags> hash_flags;
  return boost::hash_value(std::tuple(key.launch_count, hash_flags(key.markers), hash_flags(key.marker_waits),
                                      key.kernel_hash, key.copy_index));
}

std::size_t select_graph_length(std::size_t max_length, std::span<const Op> launches) {
  const std::size_t first_submission_length =
      std::ranges::find(launches, true, &Op::is_last) - launches.begin() + 1;
  if (first_submission_length > std::min(max_length, launches.size()))
    return max_length <= launches.size() ? max_length : 0;
  if (max_length > launches.size())
    return first_submission_length > max_length / 2 ? first_submission_length : 0;
  std::size_t length = max_length;
  while (!launches[length - 1].is_last) --length;
  return length > max_length / 2 ? length : 0;
}

}  // namespace gantry::detail
