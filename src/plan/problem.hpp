#pragma once

#include "plan/gpu_set.hpp"

#include <optional>

// Placement as a constraint satisfaction problem: roles to fill with GPUs, and relations between them.
namespace gantry::planner {

/// Limits a search by steps, each about one `GpuSet` operation, so that its result does not depend on timing.
class Budget {
 public:
  explicit Budget(std::int64_t steps) : remaining_(steps) {}
  void consume(std::size_t steps) { remaining_ -= static_cast<std::int64_t>(steps); }
  bool is_exhausted() const { return remaining_ <= 0; }
  std::int64_t get_remaining() const { return remaining_; }

 private:
  std::int64_t remaining_;
};

/// Every other GPU of `role` must be in the row of `relation` for each GPU of the role that has this
/// constraint.
struct RoleConstraint {
  int role = 0;
  const Relation* relation = nullptr;
  bool operator==(const RoleConstraint&) const = default;
};

/// Interchangeable members of one replica, such as a whole mesh or the leaves of a star.
struct Role {
  GpuSet candidates;
  int size = 1;
  std::vector<RoleConstraint>
      constraints;        ///< Each is also listed by the other role, with the converse relation.
  std::vector<int> near;  ///< Roles that should be close to it, each once. It may be among them.
  int unit = 0;
};

/// One replica of a group: a range of roles.
struct Unit {
  int first = 0;
  int end = 0;
  int size = 0;
  GpuSet candidates;
  int copies = 1;        ///< This replica and the interchangeable ones that follow it.
  bool rotates = false;  ///< Whether any of its roles can come first, as in a ring.
  std::vector<const Relation*>
      connecting_relations;         ///< Symmetric relations, each of which connects all of it.
  const Relation* chain = nullptr;  ///< One of those that holds from each role to the next.
  bool closed = false;              ///< Whether the chain is a ring.
};

struct Problem {
  GpuSet gpus;
  int node_size = 0;
  std::vector<Role> roles;  ///< In the order in which they are filled.
  std::vector<Unit> units;
  GpuSet required;  ///< GPUs that must be assigned.
};

/// The GPUs of each role, concatenated.
using Solution = std::vector<int>;

/// How far apart any two GPUs are.
struct Distances {
  struct Level {
    std::uint64_t cost = 0;
    Relation gpus;
  };
  std::vector<std::vector<std::uint64_t>> between;
  std::vector<Level> levels;  ///< The same by cost, nearest first.
};

/// Any solution. An empty result means that none exists, unless `budget` is exhausted.
std::optional<Solution> satisfy(const Problem& problem, Budget& budget);

/// The solution with the minimum distance between near roles found within `budget`. Ties favor `start`.
Solution improve(const Problem& problem, const Distances& distances, Solution start, Budget& budget);

}  // namespace gantry::planner
