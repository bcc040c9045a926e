#pragma once

#include <gantry/config.hpp>

#include <algorithm>

namespace gantry {

inline bool is_cpu(const GroupConfig& group) {
  return group.devices == decltype(group.devices){DeviceSet::cpu};
}

/// Whether the config has a GPU group or a `node` key.
inline bool needs_gpus(const Config& config) {
  return config.node != NodeConfig{} || !std::ranges::all_of(config.groups, is_cpu);
}

}  // namespace gantry
