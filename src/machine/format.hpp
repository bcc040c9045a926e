#pragma once

#include "base/yaml.hpp"

#include <gantry/machine.hpp>

namespace gantry::snapshot {

/// A file without `version` always has version 1. The meaning of a version's keys never changes.
constexpr int newest_version = 1;

constexpr yaml::Limits limits{.bytes = max_machine_bytes, .depth = 32, .nodes = 500'000};

constexpr std::size_t max_findings = std::size_t{4} * max_gpus;

/// Limits the pairs that all rules together set, so that a short file cannot cause hours of work.
constexpr std::size_t max_pairs = std::size_t{16} * max_gpus * max_gpus;

}  // namespace gantry::snapshot
