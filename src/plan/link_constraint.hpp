#pragma once

#include "plan/fabric.hpp"

namespace gantry::planner {

/// One side of a link: a group, narrowed to one replica or one member of each if the config names one.
struct Endpoint {
  std::size_t group = 0;
  std::optional<int> replica;
  std::optional<int> member;  ///< Counts devices, so each slice is one.
};

/// A constraint on pairs of members, from a link or a group's `same_numa`.
struct LinkConstraint {
  LinkConfig link;
  LinkRequirement requirement;
  Endpoint from;
  std::optional<Endpoint> to;  ///< Empty within a group.

  /// Whether some choice of GPUs could violate it.
  bool is_restrictive() const {
    return requirement != LinkRequirement{} || from.member || (to && to->member);
  }
  bool is_one_way() const { return to && link.one_way; }
};

/// Returns the `same_numa` constraints, then the links in file order.
std::vector<LinkConstraint> make_constraints(const Config& config);

/// The index range of a group's members, with its replicas consecutive.
struct Span {
  int first = 0;
  int size = 0;  ///< Of one replica.
  int replicas = 0;
  int devices_per_index = 1;  ///< The devices that one index represents.
};

/// The indices that `endpoint` names. Empty if its member does not exist.
std::vector<int> list_members(const Endpoint& endpoint, const std::vector<Span>& spans);

/// The endpoint of `constraint` that names a member beyond its group's size, or null. Ignores empty groups.
const Endpoint* find_missing_member(const LinkConstraint& constraint, const std::vector<Span>& spans);

/// An upper bound on the pairs that `for_each_pair` visits.
std::uint64_t count_pairs(const LinkConstraint& constraint, const std::vector<Span>& spans);

/// Calls `visit(a, b)` for each pair of `pattern` over `size` members from `first`, in one direction.
template <class Visit>
void for_each_pair(Pattern pattern, int first, int size, Visit visit) {
  const int last = first + size - 1;
  for (int b = first + 1; b <= last; ++b) {
    if (pattern == Pattern::mesh) {
      for (int a = first; a < b; ++a) visit(a, b);
    } else {
      visit(pattern == Pattern::star ? first : b - 1, b);
    }
  }
  if (pattern == Pattern::ring && size > 2) visit(last, first);
}

/// The same for `constraint`. Unless it is one-way, it also applies to the reverse of each pair.
template <class Visit>
void for_each_pair(const LinkConstraint& constraint, const std::vector<Span>& spans, Visit visit) {
  if (constraint.to) {
    const std::vector<int> targets = list_members(*constraint.to, spans);
    for (const int a : list_members(constraint.from, spans)) {
      for (const int b : targets) {
        if (a != b) visit(a, b);
      }
    }
    return;
  }
  const Span& span = spans[constraint.from.group];
  for (int replica = 0; replica < span.replicas; ++replica) {
    if (constraint.from.replica.value_or(replica) != replica) continue;
    for_each_pair(constraint.link.pattern, span.first + replica * span.size, span.size, visit);
  }
}

}  // namespace gantry::planner
