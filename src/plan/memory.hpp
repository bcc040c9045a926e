#pragma once

#include "plan/report.hpp"

namespace gantry::planner {

std::uint64_t to_bytes(const MemorySize& size, std::uint64_t total_bytes);

/// The pools of each of `group`'s devices on `gpu`, or on the CPU, with the default pool first. Reports pool
/// sizes that conflict once converted to bytes, and allocations at open that exceed the GPU's memory.
std::vector<PlannedPool> plan_memory(const GroupConfig& group, const Machine& machine, std::optional<int> gpu,
                                     Report& report);

}  // namespace gantry::planner
