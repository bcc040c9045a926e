#pragma once

#include "plan/link_constraint.hpp"
#include "plan/report.hpp"

namespace gantry::planner {

/// Checks that `constraints`, over groups at `spans`, expand to at most `max_links` links.
bool check_link_limit(const std::vector<LinkConstraint>& constraints, const std::vector<Span>& spans,
                      Report& report);

/// Fills `plan.links` and `plan.link_locations`. `spans` holds each group's range in `plan.devices`.
void route_links(const Fabric& fabric, const std::vector<LinkConstraint>& constraints,
                 const std::vector<Span>& spans, Plan& plan, Report& report);

/// The most direct route that the machine is known to support.
Route select_route(const Fabric& fabric, const PlannedDevice& from, const PlannedDevice& to);

}  // namespace gantry::planner
