#pragma once

#include "plan/problem.hpp"

#include <gantry/plan.hpp>

#include <map>
#include <tuple>

namespace gantry::planner {

/// Three-valued logic, ordered so that `std::min` is logical AND.
enum class Tristate { no, unknown, yes };

inline Tristate to_tristate(bool value) { return value ? Tristate::yes : Tristate::no; }

/// Applies `test` to `fact`, or returns `unknown` if it is empty.
template <class T, class Test>
Tristate test_fact(const std::optional<T>& fact, Test test) {
  return fact ? to_tristate(test(*fact)) : Tristate::unknown;
}

/// The capabilities required of a pair of GPUs.
struct LinkRequirement {
  bool direct = false;
  int nvlinks = 0;
  bool atomics = false;
  bool same_numa = false;
  auto operator<=>(const LinkRequirement&) const = default;
};

enum class Direction { both, forward, backward };

/// Pairwise connectivity queries on a machine's GPUs.
class Fabric {
 public:
  explicit Fabric(const Machine& machine);

  const Machine& machine() const { return machine_; }
  int size() const { return static_cast<int>(machine_.gpus.size()); }
  const GpuSet& visible() const { return visible_; }

  /// Empty if the pair's count is unknown, unless one of the GPUs has no NVLink.
  std::optional<int> get_nvlink_count(int from, int to) const;
  Tristate has_peer_access(int from, int to) const;
  Tristate meets(const LinkRequirement& requirement, int from, int to) const;
  /// Whether `gpu` is on an NVSwitch, which exempts it from the peer limit.
  Tristate is_switched(int gpu) const { return switched_[gpu]; }
  std::uint64_t get_distance(int a, int b) const;

  /// The pairs of visible GPUs for which `meets` returns at least `threshold`. The result is cached, and the
  /// reference stays valid.
  const Relation& get_relation(const LinkRequirement& requirement, Direction direction, Tristate threshold,
                               Budget& budget);
  const Distances& get_distances();

 private:
  Tristate find_switch(int gpu) const;

  const Machine& machine_;
  GpuSet visible_;
  std::vector<Tristate> switched_;
  std::map<std::tuple<LinkRequirement, Direction, Tristate>, Relation> relations_;
  std::optional<Distances> distances_;
};

}  // namespace gantry::planner
