#pragma once

#include "config/type.hpp"

namespace gantry::config {

constexpr yaml::Limits file_limits{.bytes = max_config_bytes, .depth = 32, .nodes = 100'000};

/// A parsed file: the `Config`, and the keys that `Config` does not store.
struct File : Config {
  int version = 1;
  GroupConfig defaults;
  std::size_t defaults_node_count = 0;  ///< Approximate YAML nodes that each group inherits.
};

/// The root type, which holds the table of all keys.
const Type<File>& get_file_type();

}  // namespace gantry::config
