#include "plan/explain.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>
#include <utility>

namespace gantry::planner {
namespace {

/// One part of a link requirement, with the finding code and config key to report if it is unmet.
struct UnmetRequirement {
  LinkRequirement part;
  const char* code;
  const char* key;
  std::string description;
};

/// The parts of `constraint.requirement`, the most basic first.
std::vector<UnmetRequirement> split_requirement(const LinkConstraint& constraint) {
  const LinkRequirement& requirement = constraint.requirement;
  const char* requiring_key = constraint.link.via != Via::any ? "via"
                              : requirement.atomics           ? "atomics"
                                                              : "min_width";
  std::vector<UnmetRequirement> parts;
  if (requirement.same_numa) parts.push_back({requirement, "group.not_same_numa", "", "one NUMA node"});
  if (requirement.nvlinks > 0) {
    parts.push_back({{.nvlinks = 1},
                     "link.no_nvlink",
                     constraint.link.via == Via::nvlink ? "via" : "min_width",
                     "NVLink"});
  }
  if (requirement.nvlinks > 1) {
    parts.push_back({{.nvlinks = requirement.nvlinks},
                     "link.too_narrow",
                     "min_width",
                     count_of(requirement.nvlinks, "NVLink")});
  }
  if (requirement.direct)
    parts.push_back({{.direct = true}, "link.no_peer_access", requiring_key, "peer access"});
  if (requirement.atomics) parts.push_back({{.atomics = true}, "link.no_atomics", "atomics", "atomics"});
  return parts;
}

std::string format_subject(const LinkConstraint& constraint) {
  return constraint.to ? std::format("the link from {} to {}", constraint.link.from, constraint.link.to)
                       : constraint.link.within;
}

std::string describe_pair(const Fabric& fabric, const LinkRequirement& unmet, int a, int b) {
  const Machine& machine = fabric.machine();
  if (unmet.same_numa) {
    return std::format("which are on nodes {} and {}", *machine.gpus[a].numa, *machine.gpus[b].numa);
  }
  if (unmet.atomics) return "whose connection has none";
  if (unmet.nvlinks > 1) return std::format("which have {}", *fabric.get_nvlink_count(a, b));
  if (unmet.direct) {
    if (machine.gpus[a].mig == true || machine.gpus[b].mig == true) return "which MIG rules out";
    return fabric.has_peer_access(b, a) == Tristate::yes ? "which the driver offers only the other way"
                                                         : "which the driver does not offer";
  }
  constexpr std::array shared{"a PCIe switch", "PCIe switches", "a PCIe host bridge", "a NUMA node",
                              "the CPU interconnect"};
  const auto& path = machine.connection(a, b).path;
  return path ? std::format("which only share {}", shared.at(static_cast<std::size_t>(*path)))
              : "which have none";
}

class Explainer {
 public:
  Explainer(Fabric& fabric, Solver& solver, const Assignment& assignment, Report& report)
      : fabric_(fabric), solver_(solver), assignment_(assignment), report_(report) {}

  void explain(const LinkConstraint& constraint, const ConstraintViolation& violation) {
    if (violation.satisfied == Tristate::no && solver_.is_undecided(constraint)) {
      if (std::exchange(has_reported_undecided_, true)) return;
      report_.add(
          {Severity::unknown,
           "plan.gave_up",
           std::format("the planner gave up on {} before it found GPUs or determined that there are none",
                       format_subject(constraint)),
           "Narrow the choice with `match`, or list the GPUs under `devices`.",
           {},
           constraint.link.places.at("")});
      return;
    }
    if (violation.missing != nullptr) explain_missing(constraint, *violation.missing);
    if (!violation.over_peer_limit.empty()) explain_peer_limit(constraint, violation);
    if (violation.pairs.empty()) return;

    const std::vector<UnmetRequirement> parts = split_requirement(constraint);
    std::vector<std::vector<std::pair<int, int>>> pairs(parts.size());
    for (const auto& [a, b] : violation.pairs) {
      std::size_t cause = 0;
      while (fabric_.meets(parts[cause].part, a, b) != violation.satisfied) ++cause;
      pairs[cause].emplace_back(a, b);
    }
    const std::string hint =
        violation.satisfied == Tristate::no ? make_hint(constraint, violation) : unknown_hint;
    for (std::size_t cause = 0; cause < parts.size(); ++cause) {
      if (!pairs[cause].empty())
        explain_pairs(constraint, parts[cause], pairs[cause], violation.satisfied, hint);
    }
  }

 private:
  void explain_missing(const LinkConstraint& constraint, const Endpoint& endpoint) {
    const bool is_from = &endpoint == &constraint.from;
    const Span& span = assignment_.spans[endpoint.group];
    report_.add({.code = "link.no_member",
                 .message = std::format("there is no {}: {} gets {} here",
                                        is_from ? constraint.link.from : constraint.link.to,
                                        solver_.requests()[endpoint.group].config->name,
                                        count_of(span.size * span.devices_per_index, "device")),
                 .hint = "Members count from 0. Check that no GPU is missing, or name a lower one.",
                 .location = constraint.link.places.at(is_from ? "from" : "to")});
  }

  void explain_peer_limit(const LinkConstraint& constraint, const ConstraintViolation& violation) {
    const bool is_certain = violation.satisfied == Tristate::no;
    report_.add(
        {to_severity(violation.satisfied), is_certain ? "link.too_many_peers" : "link.unknown",
         std::format("{} brings {} past {} peers, which takes an NVSwitch, and {}",
                     format_subject(constraint), format_gpu_list(violation.over_peer_limit), max_peers,
                     is_certain ? "there is none" : "none is known"),
         is_certain
             ? "Use `pattern: ring`, smaller groups, or `via: any`, which goes through the host past the "
               "limit."
             : unknown_hint,
         violation.over_peer_limit, constraint.link.places.at("")});
  }

  void explain_pairs(const LinkConstraint& constraint, const UnmetRequirement& unmet,
                     const std::vector<std::pair<int, int>>& pairs, Tristate satisfied,
                     const std::string& hint) {
    const auto [a, b] = pairs.front();
    const bool is_certain = satisfied == Tristate::no;
    std::string message =
        std::format("{} needs {} {} GPU {} and GPU {}, {}", format_subject(constraint), unmet.description,
                    unmet.part.same_numa ? "for" : "between", a, b,
                    is_certain ? describe_pair(fabric_, unmet.part, a, b) : "and that is not known");
    std::map<int, std::size_t> pair_counts;
    for (const auto& [from, to] : pairs) {
      ++pair_counts[from];
      ++pair_counts[to];
    }
    if (pairs.size() > 1) {
      message += std::format("; the same goes for {}", count_of(std::ssize(pairs) - 1, "more pair"));
      for (const int gpu : {a, b}) {
        if (pair_counts[gpu] == pairs.size()) message += std::format(", all with GPU {}", gpu);
      }
    }
    const char* unknown_code = unmet.part.same_numa ? "group.numa_unknown" : "link.unknown";
    Finding finding{to_severity(satisfied),
                    is_certain ? unmet.code : unknown_code,
                    message,
                    hint,
                    {},
                    constraint.link.places.at(unmet.key)};
    for (const auto& [gpu, count] : pair_counts) finding.gpus.push_back(gpu);
    report_.add(std::move(finding));
  }

  /// A change to the group of `constraint` that makes it satisfiable, if the search finds one.
  std::optional<std::string> suggest_group_change(const LinkConstraint& constraint, int largest_component) {
    const Request& request = solver_.requests()[constraint.from.group];
    const int size = assignment_.spans[constraint.from.group].size;
    if (!request.listed.empty() && request.config->replicas == 1) {
      const auto reordered =
          solver_.solve_in_isolation(constraint, [](Request& changed) { changed.listed.clear(); });
      if (reordered) {
        std::string list;
        for (const int gpu : reordered->gpus) list += std::format("{}{}", list.empty() ? "" : ", ", gpu);
        return std::format("`devices: [{}]`", list);
      }
    }
    for (int count = std::min(size - 1, largest_component); count > 1 && !solver_.is_exhausted(); --count) {
      if (solver_.solve_in_isolation(constraint, [&](Request& changed) { changed.count = count; })) {
        return std::format("`count: {}`", count);
      }
    }
    return std::nullopt;
  }

  std::string make_hint(const LinkConstraint& constraint, const ConstraintViolation& violation) {
    std::vector<std::string> suggestions;
    std::string hint;
    const int size = assignment_.spans[constraint.from.group].size;
    if (solver_.solve_in_isolation(constraint, [&](Request& request) { request.count = size; })) {
      hint = "This could be met alone, but not beside the file's other groups and links. ";
      suggestions.emplace_back("fewer GPUs for those");
    } else if (!constraint.to && !solver_.is_exhausted()) {
      const Relation& adjacency = solver_.get_relation(constraint.requirement);
      std::vector<std::string> sets;
      int largest = 0;
      for (const GpuSet& component :
           find_components(adjacency, solver_.requests()[constraint.from.group].possible)) {
        std::vector<int> gpus = component.to_vector();
        largest = std::max(largest, static_cast<int>(gpus.size()));
        if (gpus.size() == 2) sets.push_back(std::format("{{{}, {}}}", gpus[0], gpus[1]));
        if (gpus.size() > 2) sets.push_back(std::format("{{{}}}", format_index_list(gpus)));
      }
      const char* subject = constraint.requirement.same_numa     ? "NUMA nodes hold"
                            : constraint.requirement.nvlinks > 0 ? "NVLink joins"
                                                                 : "Peer access joins";
      const char* qualifier =
          constraint.requirement.nvlinks > 1 || constraint.requirement.atomics ? " as required" : "";
      if (largest > 1 && (largest < size || sets.size() > 1)) {
        hint = std::format("{} {}{} here. ", subject, join(sets), qualifier);
      }
      if (auto suggestion = suggest_group_change(constraint, largest))
        suggestions.push_back(std::move(*suggestion));
    }
    suggestions.push_back(suggest_relaxation(constraint, violation));
    hint += suggestions.size() == 1 ? "Use " + suggestions[0]
                                    : std::format("Use {}, or {}", suggestions[0], suggestions[1]);
    return hint + (constraint.requirement.same_numa
                       ? "."
                       : ". If the node should have these links, it needs repair.");
  }

  /// The config changes that give the strongest form of `constraint` that its violating pairs meet.
  std::string suggest_relaxation(const LinkConstraint& constraint,
                                 const ConstraintViolation& violation) const {
    if (constraint.requirement.same_numa) return "`same_numa: false`";
    Tristate direct = Tristate::yes;
    bool atomics = true;
    int width = constraint.requirement.nvlinks;
    for (const auto& [a, b] : violation.pairs) {
      direct = std::min({direct, fabric_.has_peer_access(a, b),
                         constraint.is_one_way() ? Tristate::yes : fabric_.has_peer_access(b, a)});
      width = std::min(width, fabric_.get_nvlink_count(a, b).value_or(width));
      atomics = atomics &&
                (!constraint.requirement.atomics || fabric_.meets({.atomics = true}, a, b) != Tristate::no);
    }
    std::vector<std::string> changes;
    const bool usable = direct != Tristate::no;
    if (!usable) changes.emplace_back("`via: any`");
    if (usable && width == 0 && constraint.link.via == Via::nvlink) changes.emplace_back("`via: peer`");
    if (constraint.link.min_width && (!usable || width < constraint.requirement.nvlinks)) {
      changes.push_back(usable && width > 0 ? std::format("`min_width: {}`", width) : "no `min_width`");
    }
    if (constraint.requirement.atomics && (!usable || !atomics)) changes.emplace_back("`atomics: false`");
    return join(changes);
  }

  Fabric& fabric_;
  Solver& solver_;
  const Assignment& assignment_;
  Report& report_;
  bool has_reported_undecided_ = false;
};

}  // namespace

void explain_violations(Fabric& fabric, Solver& solver, const std::vector<LinkConstraint>& constraints,
                        const Assignment& assignment, Report& report) {
  AssignmentChecker checker(fabric, assignment);
  Explainer explainer(fabric, solver, assignment, report);
  for (const LinkConstraint& constraint : constraints) explainer.explain(constraint, checker.add(constraint));
}

}  // namespace gantry::planner
