#pragma once

#include <string>
#include <string_view>
#include <vector>

// Host lists in Slurm's hostlist syntax.
namespace gantry::cli::fleet {

inline constexpr std::size_t max_hosts = 200'000;

/// Expands `node[01-64,70],rack[1-2]-gpu[1-4]`. Whitespace also separates names. Throws `Rejected`.
std::vector<std::string> expand_hosts(std::string_view list);

/// Natural order: `node2` precedes `node10`.
bool is_host_less(std::string_view a, std::string_view b);

/// Compresses `hosts`, in any order, to `node[01-03,07]`. Truncates to `max_length` characters plus `...`.
std::string fold_hosts(std::vector<std::string> hosts, std::size_t max_length = 400);

}  // namespace gantry::cli::fleet
