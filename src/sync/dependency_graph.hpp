#pragma once

#include "sync/timeline.hpp"

#include <functional>
#include <optional>

// Traversals of the graph whose vertices are pending points, and whose edges lead to their inputs. Each
// visits a point once and does not recurse. A blocked wait repeats none: see `DependencyMonitor`.
namespace gantry::detail {

/// Called for a pending point before its inputs are read.
using PointVisitor = std::function<void(const Point&)>;

/// A path from a point to a stalled point or into a cycle, so that only the application can complete it.
struct Stall {
  struct Edge {
    Point point;
    WaitReason reason;
  };
  std::vector<Edge> path;
  std::optional<std::size_t> cycle_start;  ///< The index in `path` of the input of its last edge.
};

/// Visits `root` and all that it waits for, directly or indirectly.
void visit_dependencies(const Point& root, const PointVisitor& visit);

/// Like `visit_dependencies`, but stops at the first stall. It sets hints along the path, so that a later
/// search from any of those points omits the fixed inputs in between.
std::optional<Stall> find_stall(const Point& root, const PointVisitor& visit);

/// Names the path from `root` to a stall, or else along its first inputs. Empty if `root` is reached.
std::string describe_dependencies(const Point& root);

}  // namespace gantry::detail
