#pragma once

#include <gantry/finding.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gantry::bench {

/// One run of `gantry validate`. Consecutive cases with the same name are reported as their worst result.
struct Case {
  std::string name;
  int gpu_count = 0;  ///< 0 for input that must be rejected.
  std::function<std::string()> machine;
  std::string config;
  std::optional<Status> expected;  ///< Empty if the status is not known in advance.
  bool json = false;
};

/// `seed` determines the random nodes and configs.
std::vector<Case> make_validate_cases(unsigned seed);

}  // namespace gantry::bench
