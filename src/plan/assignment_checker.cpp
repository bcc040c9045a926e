#include "plan/assignment_checker.hpp"

namespace gantry::planner {

ConstraintViolation AssignmentChecker::add(const LinkConstraint& constraint) {
  if (const Endpoint* endpoint = find_missing_member(constraint, assignment_->spans))
    return {.satisfied = Tristate::no, .missing = endpoint};
  ConstraintViolation violation;
  if (constraint.requirement == LinkRequirement{}) return violation;
  const auto record_result = [&](Tristate satisfied) {
    if (satisfied < violation.satisfied) violation = {.satisfied = satisfied};
    return satisfied == violation.satisfied && satisfied != Tristate::yes;
  };

  std::vector<std::pair<int, int>> new_peers;
  GpuSet affected_gpus(fabric_->size());
  for_each_pair(constraint, assignment_->spans, [&](int from, int to) {
    const int a = assignment_->gpus[from];
    const int b = assignment_->gpus[to];
    const Tristate forward = fabric_->meets(constraint.requirement, a, b);
    const Tristate backward =
        constraint.is_one_way() ? Tristate::yes : fabric_->meets(constraint.requirement, b, a);
    if (record_result(std::min(forward, backward))) {
      violation.pairs.push_back(forward <= backward ? std::pair{a, b} : std::pair{b, a});
    }
    if (!constraint.requirement.direct || peers_[a].contains(b)) return;
    new_peers.emplace_back(a, b);
    for (const auto& [gpu, peer] : {std::pair{a, b}, std::pair{b, a}}) {
      peers_[gpu].insert(peer);
      affected_gpus.insert(gpu);
    }
  });
  for (const int gpu : affected_gpus) {
    if (peers_[gpu].size() > max_peers && record_result(fabric_->is_switched(gpu)))
      violation.over_peer_limit.push_back(gpu);
  }
  if (violation.satisfied != Tristate::no) return violation;
  for (const auto& [a, b] : new_peers) {
    peers_[a].erase(b);
    peers_[b].erase(a);
  }
  return violation;
}

}  // namespace gantry::planner
