#pragma once

#include "plan/problem.hpp"

namespace gantry::planner {

/// The equivalence classes of GPUs in a problem.
struct Symmetry {
  /// The GPUs of one class are interchangeable, such as all behind one NVSwitch.
  std::vector<int> class_of;
  /// The classes of one family are interchangeable as wholes, such as two bridged pairs.
  std::vector<int> family_of;
  std::vector<GpuSet> classes;
};

/// If `distances` is not null, equivalent GPUs must also have equal distances.
Symmetry find_symmetry(const Problem& problem, const Distances* distances, Budget& budget);

}  // namespace gantry::planner
