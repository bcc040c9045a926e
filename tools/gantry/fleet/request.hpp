#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace gantry::cli::fleet {

/// The command-line options of `gantry fleet`.
struct Request {
  std::vector<std::string> inputs;  ///< Files, or `-` for standard input.
  std::vector<std::string> hosts;   ///< The nodes that must report, if any are named.
  std::optional<double> max_age;    ///< In seconds.
  std::optional<std::chrono::duration<double>> timeout;
  bool allow_unproved = false;
  bool strict = false;
};

}  // namespace gantry::cli::fleet
