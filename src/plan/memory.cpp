#include "plan/memory.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry::planner {
namespace {

/// Sums of sizes from a file can overflow 64 bits.
using Bytes = long double;

std::string format_clamped_bytes(Bytes bytes) {
  return format_bytes(
      static_cast<std::uint64_t>(std::min<Bytes>(bytes, std::numeric_limits<std::int64_t>::max())));
}

/// Memory that `open` allocates immediately.
struct Allocation {
  Bytes bytes;
  std::string key;
  std::string description;
};

void check_budget(const GroupConfig& group, const std::vector<PlannedPool>& pools,
                  const PhysicalDevice& device, int gpu, Report& report) {
  std::vector<Allocation> allocations;
  for (const PlannedPool& pool : pools) {
    if (pool.reserve == 0) continue;
    allocations.push_back({Bytes(pool.reserve) * group.slices, std::format("pools.{}.reserve", pool.name),
                           "reserved by " + pool.name});
  }
  for (const auto& [limit, value] : group.context.limits) {
    const std::string key = "limits." + to_string(limit);
    if (limit == Limit::malloc_heap) allocations.push_back({Bytes(value), key, "of heap"});
    if (limit == Limit::printf_fifo) allocations.push_back({Bytes(value), key, "for printf"});
    if (limit != Limit::stack) continue;
    // CUDA reserves a stack for every thread that can be resident on the GPU.
    if (device.multiprocessors && device.threads_per_multiprocessor) {
      const std::int64_t threads = std::int64_t{*device.multiprocessors} * *device.threads_per_multiprocessor;
      allocations.push_back(
          {Bytes(value) * Bytes(threads), key, std::format("for the stacks of {} threads", threads)});
    } else {
      report.add_unknown("memory.unknown", "the number of threads that need a stack", gpu,
                         group.places.at(key));
    }
  }
  if (allocations.empty()) return;

  std::ranges::stable_sort(allocations, std::greater{}, &Allocation::bytes);
  const Location location = group.places.at(allocations.front().key);
  if (!device.memory) return report.add_unknown("memory.unknown", "the size of memory", gpu, location);
  Bytes total = 0;
  std::vector<std::string> parts;
  for (const Allocation& allocation : allocations) {
    total += allocation.bytes;
    parts.push_back(format_clamped_bytes(allocation.bytes) + " " + allocation.description);
  }
  const std::string message =
      std::format("opening takes {} of a GPU ({}), but found", format_clamped_bytes(total), join(parts));
  if (total > Bytes(*device.memory)) {
    report.add({Severity::error, "memory.over_budget", message, "Lower the largest of these.", {}, location},
               gpu, format_bytes(*device.memory) + " in all");
  } else if (device.free_memory && total > Bytes(*device.free_memory)) {
    // Memory that other processes hold is freed when they exit.
    report.add({device.processes > 0 ? Severity::warning : Severity::error,
                "memory.not_free",
                message,
                "Lower the largest of these, or end the processes that `nvidia-smi` shows.",
                {},
                location},
               gpu, format_bytes(*device.free_memory) + " free");
  }
}

}  // namespace

std::uint64_t to_bytes(const MemorySize& size, std::uint64_t total_bytes) {
  const auto* percent = std::get_if<Percent>(&size);
  return percent != nullptr ? static_cast<std::uint64_t>(Bytes(total_bytes) * percent->value / 100)
                            : std::get<std::uint64_t>(size);
}

std::vector<PlannedPool> plan_memory(const GroupConfig& group, const Machine& machine, std::optional<int> gpu,
                                     Report& report) {
  const std::optional<std::uint64_t> memory = gpu ? machine.gpus[*gpu].memory : assumed_memory;
  const std::uint64_t total_bytes = memory.value_or(assumed_memory) / group.slices;
  std::vector<PlannedPool> pools;
  for (const PoolConfig& config : group.pools) {
    PlannedPool pool{config.name, to_bytes(config.limit, total_bytes), to_bytes(config.reserve, total_bytes)};
    pool.keep = config.keep ? to_bytes(*config.keep, total_bytes) : std::max(pool.reserve, pool.limit / 10);
    const auto report_at = [&](std::string_view key, Finding finding, const std::string& found) {
      finding.location = group.places.at(std::format("pools.{}.{}", pool.name, key));
      if (gpu) return report.add(std::move(finding), *gpu, found);
      finding.message += " " + found + " on the CPU";
      report.add(std::move(finding));
    };
    const auto check_pool_limit = [&](std::string_view key, std::uint64_t bytes) {
      if (!memory || bytes <= pool.limit) return;
      report_at(key,
                {.code = "pool.over_limit",
                 .message = std::format("the `{}` of pool {} is above its limit:", key, pool.name),
                 .hint = "Raise the limit, or write both as sizes or both as percentages."},
                std::format("{} against {}", format_bytes(bytes), format_bytes(pool.limit)));
    };
    check_pool_limit("reserve", pool.reserve);
    if (config.keep) check_pool_limit("keep", pool.keep);
    if (gpu && memory && pool.limit > *memory) {
      report_at(
          "limit",
          {Severity::warning, "pool.limit_above_memory",
           std::format("pool {} can never reach its limit of {}, with", pool.name, format_bytes(pool.limit)),
           "Lower it, or write a percentage. To require the memory, use `match.min_memory`."},
          format_bytes(*memory) + " of memory");
    }
    pools.push_back(std::move(pool));
  }
  std::ranges::stable_partition(pools, [](const PlannedPool& pool) { return pool.name == "main"; });
  if (gpu) check_budget(group, pools, machine.gpus[*gpu], *gpu, report);
  return pools;
}

}  // namespace gantry::planner
