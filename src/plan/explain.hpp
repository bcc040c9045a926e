#pragma once

#include "plan/solver.hpp"

namespace gantry::planner {

/// Reports each constraint that `assignment` violates or may violate, with the closest alternative as a hint.
void explain_violations(Fabric& fabric, Solver& solver, const std::vector<LinkConstraint>& constraints,
                        const Assignment& assignment, Report& report);

}  // namespace gantry::planner
