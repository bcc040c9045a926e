#pragma once

#include <gantry/plan.hpp>

// Resolves the device names that `Topology::device` documents.
namespace gantry::detail {

/// Throws `errc::invalid_argument` from `operation`, because `owner` has no `kind` called `name`. The message
/// lists `valid_names`.
[[noreturn]] void throw_unknown_name(std::string_view operation, std::string_view kind, std::string_view name,
                                     std::string_view owner, const std::vector<std::string>& valid_names);

/// An index into `plan.devices`. Throws for an unknown `name`.
std::size_t find_device_index(const Plan& plan, std::string_view name);

/// The config that `open_devices` opens. Throws for an unknown name in `devices`.
Config make_config(const std::vector<GpuId>& devices, const Machine& machine);

}  // namespace gantry::detail
