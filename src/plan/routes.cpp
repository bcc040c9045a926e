#include "plan/routes.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry::planner {
namespace {

/// Twice a mesh over the largest node.
constexpr std::uint64_t max_links = 2 * GpuSet::capacity * GpuSet::capacity;

std::uint64_t count_links(const LinkConstraint& constraint, const std::vector<Span>& spans) {
  return constraint.requirement.same_numa
             ? 0
             : count_pairs(constraint, spans) * (constraint.is_one_way() ? 1 : 2);
}

/// Where two entries of the file name one pair, the pair must meet both.
void merge_duplicate_links(std::vector<PlannedLink>& links) {
  std::ranges::sort(links, {},
                    [](const PlannedLink& link) { return std::tuple{link.from, link.to, link.declared}; });
  const auto strictness = [](const PlannedLink& link) {
    return std::tuple{link.min_bandwidth, link.atomics, link.required};
  };
  std::size_t kept = 0;
  for (const PlannedLink& link : links) {
    if (kept == 0 || links[kept - 1].from != link.from || links[kept - 1].to != link.to) {
      links[kept++] = link;
      continue;
    }
    PlannedLink& merged = links[kept - 1];
    if (strictness(link) > strictness(merged)) merged.declared = link.declared;
    merged.required = merged.required || link.required;
    merged.atomics = merged.atomics || link.atomics;
    merged.min_bandwidth = std::max(merged.min_bandwidth, link.min_bandwidth);
  }
  links.resize(kept);
}

/// Routes optional links through the host where a GPU has reached the peer limit. The nearest pairs keep peer
/// access; ties favor the closest indices, which spreads the host routes evenly.
void limit_peers(const Fabric& fabric, Plan& plan, Report& report) {
  const auto is_mapped = [](const PlannedLink& link) {
    return link.route == Route::nvlink || link.route == Route::pcie;
  };
  const auto get_gpu_pair = [&](const PlannedLink& link) {
    return std::pair{*plan.devices[link.from].gpu, *plan.devices[link.to].gpu};
  };
  Relation peers(fabric.size(), GpuSet(fabric.size()));
  Relation optional_peers = peers;
  const auto add_edge = [](Relation& relation, int a, int b) {
    relation[a].insert(b);
    relation[b].insert(a);
  };
  const auto is_limited = [&](int gpu) { return fabric.is_switched(gpu) != Tristate::yes; };
  for (const PlannedLink& link : plan.links) {
    if (!is_mapped(link)) continue;
    const auto [a, b] = get_gpu_pair(link);
    add_edge(link.required || !(is_limited(a) || is_limited(b)) ? peers : optional_peers, a, b);
  }

  std::vector<std::tuple<std::uint64_t, int, int, int>> queue;
  const int size = fabric.visible().size();
  for (const int a : fabric.visible()) {
    for (const int b : optional_peers[a] - peers[a]) {
      if (a < b) queue.emplace_back(fabric.get_distance(a, b), std::min(b - a, size - (b - a)), a, b);
    }
  }
  std::ranges::sort(queue);
  const auto is_below_peer_limit = [&](int gpu) { return !is_limited(gpu) || peers[gpu].size() < max_peers; };
  for (const auto& [distance, gap, a, b] : queue) {
    if (is_below_peer_limit(a) && is_below_peer_limit(b)) add_edge(peers, a, b);
  }

  GpuSet affected(fabric.size());
  const PlannedLink* first = nullptr;
  std::int64_t count = 0;
  for (PlannedLink& link : plan.links) {
    if (!is_mapped(link)) continue;
    const auto [a, b] = get_gpu_pair(link);
    if (peers[a].contains(b)) continue;
    link.route = Route::host;
    affected.insert(a);
    affected.insert(b);
    if (count++ == 0) first = &link;
  }
  if (first == nullptr) return;
  report.add(
      {Severity::warning, "link.peer_limit",
       std::format("without an NVSwitch a GPU has at most {} peers, which sends {} of {} through the host",
                   max_peers, count_of(count, "optional link"), format_gpu_list(affected.to_vector())),
       "To choose which pairs are direct, declare only those under `links`.", affected.to_vector(),
       plan.link_locations[first->declared]});
}

}  // namespace

Route select_route(const Fabric& fabric, const PlannedDevice& from, const PlannedDevice& to) {
  if (!from.gpu || !to.gpu) return Route::host;
  if (from.gpu == to.gpu) return Route::local;
  if (fabric.has_peer_access(*from.gpu, *to.gpu) != Tristate::yes) return Route::host;
  return fabric.get_nvlink_count(*from.gpu, *to.gpu) > 0 ? Route::nvlink : Route::pcie;
}

bool check_link_limit(const std::vector<LinkConstraint>& constraints, const std::vector<Span>& spans,
                      Report& report) {
  std::uint64_t total = 0;
  for (const LinkConstraint& constraint : constraints) {
    total += count_links(constraint, spans);
    if (total <= max_links) continue;
    report.add({.severity = Severity::invalid,
                .code = "plan.too_large",
                .message = std::format("the config declares more than {} links on this node", max_links),
                .hint = "Use a ring, a line or a star in place of a mesh, or `links: []`.",
                .location = constraint.link.places.at("")});
    return false;
  }
  return true;
}

void route_links(const Fabric& fabric, const std::vector<LinkConstraint>& constraints,
                 const std::vector<Span>& spans, Plan& plan, Report& report) {
  std::uint64_t total = 0;
  for (const LinkConstraint& constraint : constraints) total += count_links(constraint, spans);
  plan.links.reserve(total);
  for (const LinkConstraint& constraint : constraints) {
    if (constraint.requirement.same_numa) continue;
    const LinkConfig& config = constraint.link;
    const std::size_t declared = plan.link_locations.size();
    const std::size_t before = plan.links.size();
    plan.link_locations.push_back(config.places.at(""));
    const auto add = [&](std::size_t from, std::size_t to) {
      plan.links.push_back({from, to, select_route(fabric, plan.devices[from], plan.devices[to]),
                            constraint.requirement.direct, config.atomics, config.min_bandwidth, declared});
    };
    for_each_pair(constraint, spans, [&](int a, int b) {
      add(a, b);
      if (!constraint.is_one_way()) add(b, a);
    });
    if (!config.min_bandwidth || plan.links.size() == before) continue;
    plan.not_checked.push_back(std::format(
        "links {}: min_bandwidth {}",
        constraint.to ? std::format("from {} to {}", config.from, config.to) : "within " + config.within,
        format_bandwidth(*config.min_bandwidth)));
  }
  merge_duplicate_links(plan.links);
  limit_peers(fabric, plan, report);
}

}  // namespace gantry::planner
