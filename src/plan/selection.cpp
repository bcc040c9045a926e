#include "plan/selection.hpp"

#include "config/groups.hpp"
#include "plan/matching.hpp"

#include <gantry/text.hpp>

#include <fnmatch.h>

#include <algorithm>
#include <format>

namespace gantry::planner {
namespace {

bool matches_glob(const std::string& model, const std::string& pattern) {
  return fnmatch(pattern.c_str(), model.c_str(), FNM_CASEFOLD) == 0;
}

/// One key of `match`.
struct Filter {
  const char* key;
  const char* fact;
  Tristate (*passes)(const Match&, const PhysicalDevice&);
  std::string (*found)(const PhysicalDevice&);
};

constexpr std::array<Filter, 4> filters{{
    {"match.model", "the model",
     [](const Match& match, const PhysicalDevice& gpu) {
       if (!match.model) return Tristate::yes;
       if (gpu.model.empty()) return Tristate::unknown;
       return to_tristate(matches_glob(gpu.model, *match.model));
     },
     [](const PhysicalDevice& gpu) { return "model " + quote(gpu.model); }},
    {"match.min_memory", "the size of memory",
     [](const Match& match, const PhysicalDevice& gpu) {
       if (!match.min_memory) return Tristate::yes;
       return test_fact(gpu.memory, [&](auto bytes) { return bytes >= match.min_memory; });
     },
     [](const PhysicalDevice& gpu) { return format_bytes(*gpu.memory) + " of memory"; }},
    {"match.min_compute", "the compute capability",
     [](const Match& match, const PhysicalDevice& gpu) {
       if (!match.min_compute) return Tristate::yes;
       return test_fact(gpu.compute, [&](auto version) { return version >= match.min_compute; });
     },
     [](const PhysicalDevice& gpu) { return "compute capability " + to_string(*gpu.compute); }},
    {"match.numa", "the NUMA node",
     [](const Match& match, const PhysicalDevice& gpu) {
       if (!match.numa) return Tristate::yes;
       return test_fact(gpu.numa, [&](int node) { return node == match.numa; });
     },
     [](const PhysicalDevice& gpu) { return std::format("NUMA node {}", *gpu.numa); }},
}};

Tristate matches(const Match& match, const PhysicalDevice& gpu) {
  Tristate result = Tristate::yes;
  for (const Filter& filter : filters) result = std::min(result, filter.passes(match, gpu));
  return result;
}

/// A hint prefix, if `match.model` matches only a substring of the model name of one of `gpus`.
std::string suggest_wider_pattern(const Match& match, const Machine& machine, const std::vector<int>& gpus) {
  if (!match.model) return "";
  const std::string& pattern = *match.model;
  const std::string wider =
      (pattern.starts_with('*') ? "" : "*") + pattern + (pattern.ends_with('*') ? "" : "*");
  const bool helps = std::ranges::any_of(gpus, [&](int gpu) {
    return !matches_glob(machine.gpus[gpu].model, pattern) && matches_glob(machine.gpus[gpu].model, wider);
  });
  return helps ? std::format("`model` must fit the whole name: write {}. ", quote("'" + wider + "'")) : "";
}

/// Adds `finding`, extended with why `match` rejects GPUs of `candidates`, and located at the first key that
/// rejects one.
void report_rejected(Finding finding, const GroupConfig& group, const Machine& machine,
                     const std::vector<int>& candidates, Report& report) {
  std::map<std::string, std::vector<int>> rejected;
  for (const Filter& filter : filters) {
    for (const int gpu : candidates) {
      if (filter.passes(group.match, machine.gpus[gpu]) != Tristate::no) continue;
      if (rejected.empty()) finding.location = group.places.at(filter.key);
      rejected[filter.found(machine.gpus[gpu])].push_back(gpu);
      finding.gpus.push_back(gpu);
    }
  }
  std::vector<std::string> parts;
  parts.reserve(rejected.size());
  for (const auto& [found, gpus] : rejected) parts.push_back(found + " on " + format_gpu_list(gpus));
  finding.message += "; `match` rejects " + join(parts);
  finding.hint.insert(0, suggest_wider_pattern(group.match, machine, candidates));
  report.add(std::move(finding));
}

std::int64_t get_min_gpu_count(const Request& request) {
  return std::int64_t{request.count.value_or(1)} * request.config->replicas;
}

Location get_size_location(const GroupConfig& group) {
  return group.places.at(group.count ? "count" : group.replicas > 1 ? "replicas" : "devices");
}

void report_too_few(const Request& request, const Machine& machine, const std::vector<int>& candidates,
                    Report& report) {
  const GroupConfig& group = *request.config;
  const int usable = request.possible.size();
  Finding finding{.code = "group.too_few",
                  .message = std::format("{} needs {}, but has {} to choose from{}", group.name,
                                         count_of(get_min_gpu_count(request), "GPU"), usable,
                                         explain_absent_gpus(machine)),
                  .hint = "Compare the config with what `gantry discover` shows.",
                  .location = get_size_location(group)};
  if (usable >= group.replicas)
    finding.hint += std::format(" `count: {}` would fit.", usable / group.replicas);
  if (usable == std::ssize(candidates)) return report.add(std::move(finding));
  if (usable == 0) finding.code = "group.no_match";
  report_rejected(std::move(finding), group, machine, candidates, report);
}

Request make_request(const GroupConfig& group, const Fabric& fabric, const Rank& rank, Report& report) {
  const Machine& machine = fabric.machine();
  const GpuSet none(fabric.size());
  Request request{.config = &group, .certain = none, .possible = none, .count = group.count};
  if (is_cpu(group)) return request;
  // Discovery has already reported why there is no GPU.
  if (fabric.visible().empty() && status_of(machine.findings) != Status::pass) return request;
  const auto candidates = resolve_devices(group, fabric, rank, report);
  if (!candidates) return request;

  const bool is_list = std::holds_alternative<std::vector<GpuId>>(group.devices);
  for (const int gpu : *candidates) {
    const Tristate fits = matches(group.match, machine.gpus[gpu]);
    if (fits == Tristate::no) continue;
    request.possible.insert(gpu);
    if (fits == Tristate::yes) request.certain.insert(gpu);
    if (is_list) request.listed.push_back(gpu);
  }
  if (request.possible.size() < get_min_gpu_count(request)) {
    report_too_few(request, machine, *candidates, report);
    return request;
  }
  if (is_list && !group.count && request.listed.size() < candidates->size()) {
    report_rejected({.severity = Severity::warning,
                     .code = "group.listed_but_refused",
                     .message = group.name + " leaves out GPUs that it lists",
                     .hint = "To fail on such a node, give the group a `count`."},
                    group, machine, *candidates, report);
  }
  request.is_active = true;
  return request;
}

/// Deactivates each group without a `count` whose `match` is undetermined, and those that compete with it,
/// since their sizes are unknown.
void deactivate_undetermined(std::vector<Request>& requests, const Machine& machine, Report& report) {
  GpuSet contested(static_cast<int>(machine.gpus.size()));
  for (Request& request : requests) {
    if (!request.is_active || request.count || request.certain == request.possible) continue;
    for (const int gpu : request.possible - request.certain) {
      report_unknown_match(*request.config, machine, gpu, report);
    }
    contested |= request.possible;
    request.is_active = false;
  }
  for (Request& request : requests) {
    if (!request.count && request.listed.empty() && request.possible.intersects(contested))
      request.is_active = false;
  }
}

/// A `devices` list without a `count` selects all of its GPUs.
void set_counts_from_lists(std::vector<Request>& requests, Report& report) {
  for (Request& request : requests) {
    if (!request.is_active || request.count || request.listed.empty()) continue;
    const int size = request.possible.size();
    request.count = size / request.config->replicas;
    if (size % request.config->replicas == 0) continue;
    report.add(make_uneven_replicas_finding(*request.config, size));
    request.is_active = false;
  }
}

/// Deactivates each group for which no choice of the earlier groups leaves enough GPUs.
void deactivate_conflicting(std::vector<Request>& requests, const Fabric& fabric, Report& report) {
  std::vector<GpuSet> domains = partition_remaining_gpus(requests, fabric.size());
  Matching matching(fabric.size(), requests.size());
  Budget unlimited{std::numeric_limits<std::int64_t>::max()};
  std::vector<std::string> also_unplaced;
  std::optional<Finding> finding;
  for (int index = 0; index < std::ssize(requests); ++index) {
    Request& request = requests[index];
    if (!request.is_active) continue;
    if (request.count) domains[index] = request.possible;
    while (request.is_active && matching.get_assigned_count(index) < get_min_gpu_count(request)) {
      request.is_active = matching.augment(index, domains, fabric.visible(), unlimited);
    }
    if (request.is_active) continue;
    matching.restrict_to_domain(index, GpuSet(fabric.size()), fabric.visible());
    if (finding) {
      also_unplaced.push_back(request.config->name);
      continue;
    }
    std::vector<int> conflicting_groups = matching.get_conflicting_requesters();
    std::ranges::sort(conflicting_groups);
    std::vector<std::string> names;
    GpuSet pool(fabric.size());
    std::int64_t needed = 0;
    for (const int group_index : conflicting_groups) {
      names.push_back(requests[group_index].config->name);
      pool |= domains[group_index];
      needed += get_min_gpu_count(requests[group_index]);
    }
    finding = {
        .code = "group.conflict", .gpus = pool.to_vector(), .location = get_size_location(*request.config)};
    if (conflicting_groups.size() == 1) {
      finding->message = std::format("other groups without a `count` leave too few GPUs for {}", names[0]);
      finding->hint = "Give those groups a `count`, or distinguish them with `match`.";
    } else {
      finding->message = std::format("{} need {} together, but have only {} to choose from{}", join(names),
                                     count_of(needed, "GPU"), format_gpu_list(pool.to_vector()),
                                     explain_absent_gpus(fabric.machine()));
      finding->hint = "A GPU belongs to one group at most. Request fewer, or split GPUs with `slices`.";
    }
  }
  if (!finding) return;
  if (!also_unplaced.empty()) finding->message += "; nor are enough left for " + join(also_unplaced);
  report.add(std::move(*finding));
}

}  // namespace

Finding make_uneven_replicas_finding(const GroupConfig& group, int gpus) {
  return {.code = "group.uneven",
          .message = std::format("the {} replicas of {} cannot share {} evenly", group.replicas, group.name,
                                 count_of(gpus, "GPU")),
          .hint = "Check that no GPU is missing, or give the group a `count`.",
          .location = group.places.at("replicas")};
}

std::vector<GpuSet> partition_remaining_gpus(const std::vector<Request>& requests, int node_size) {
  std::vector<GpuSet> shares(requests.size(), GpuSet(node_size));
  std::vector<std::pair<int, std::size_t>> unsized_groups;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const Request& request = requests[index];
    if (request.is_active && !request.count) unsized_groups.emplace_back(request.certain.size(), index);
  }
  std::ranges::sort(unsized_groups);
  GpuSet assigned(node_size);
  for (const auto& [size, index] : unsized_groups) {
    shares[index] = requests[index].certain - assigned;
    assigned |= shares[index];
  }
  return shares;
}

void report_unknown_match(const GroupConfig& group, const Machine& machine, int gpu, Report& report) {
  for (const Filter& filter : filters) {
    if (filter.passes(group.match, machine.gpus[gpu]) == Tristate::unknown) {
      report.add_unknown("match.unknown", filter.fact, gpu, group.places.at(filter.key));
    }
  }
}

std::vector<Request> make_requests(const Config& config, const Fabric& fabric, const Rank& rank,
                                   Report& report) {
  std::vector<Request> requests;
  requests.reserve(config.groups.size());
  for (const GroupConfig& group : config.groups)
    requests.push_back(make_request(group, fabric, rank, report));
  deactivate_undetermined(requests, fabric.machine(), report);
  set_counts_from_lists(requests, report);
  deactivate_conflicting(requests, fabric, report);
  return requests;
}

}  // namespace gantry::planner
