#include "nodes.hpp"

#include <functional>
#include <numeric>
#include <random>
#include <set>

// The planner against a search that tries every assignment, and shares no code with it.
namespace gantry::test {
namespace {

enum Feasibility { no, maybe, yes };

class RandomSource {
 public:
  explicit RandomSource(unsigned seed) : engine_(seed) {}
  int next_below(int bound) { return static_cast<int>(engine_() % bound); }
  bool is_one_in(int n) { return next_below(n) == 0; }

 private:
  std::mt19937 engine_;
};

/// GPUs of a few kinds, so that the planner's symmetry breaking applies, with a few injected faults.
Machine make_random_machine(RandomSource& random) {
  const int size = 3 + random.next_below(5);
  const int kinds = 1 + random.next_below(size);
  const bool in_pairs = random.is_one_in(3);
  std::vector<int> kind(size);
  for (int gpu = 0; gpu < size; ++gpu)
    kind[gpu] = in_pairs ? gpu / 2 : kinds == size ? gpu : random.next_below(kinds);
  std::vector<int> widths(size * size);
  for (int i = 0; i < size * size; ++i)
    widths[i] = in_pairs && i > 1 ? widths[i % (size + 1) == 0 ? 0 : 1] : random.next_below(3);

  Machine machine = make_pcie_node(size);
  const bool flat = random.is_one_in(2);
  for (int a = 0; a < size; ++a) {
    machine.gpus[a].numa = flat ? 0 : kind[a] % 2;
    machine.gpus[a].model = kind[a] % 3 == 1 ? "B" : "A";
    for (int b = 0; b < size; ++b) machine.connection(a, b).path = PciePath::system;
    for (int b = 0; b < a; ++b) {
      set_nvlinks(machine, a, b, widths[std::min(kind[a], kind[b]) * size + std::max(kind[a], kind[b])]);
    }
  }
  for (PhysicalDevice& gpu : machine.gpus) gpu.nvlinks.reset();
  for (int faults = random.next_below(4); faults > 0; --faults) {
    const int a = random.next_below(size);
    Connection& connection = machine.connection(a, random.next_below(size));
    switch (random.next_below(5)) {
      case 0:
        connection = {};
        break;
      case 1:
        connection.atomics.reset();
        break;
      case 2:
        machine.gpus[a].numa.reset();
        break;
      default:
        connection.peer_access = false;
    }
  }
  return machine;
}

Config make_random_config(RandomSource& random, int size) {
  Config config;
  const int groups = 1 + random.next_below(3);
  for (int index = 0; index < groups; ++index) {
    GroupConfig group{.name = std::string(1, static_cast<char>('a' + index))};
    if (!random.is_one_in(4))
      group.count = 1 + random.next_below(size / groups + (random.is_one_in(8) ? 1 : 0));
    if (random.is_one_in(3) && 2 * group.count.value_or(1) <= size) group.replicas = 2;
    if (random.is_one_in(5)) group.match.model = random.is_one_in(3) ? "B" : "A";
    if (random.is_one_in(10) && group.count) group.match.numa = 0;
    group.same_numa = random.is_one_in(6);
    if (random.is_one_in(6)) group.slices = 2;
    if (random.is_one_in(5) && group.count && index == 0) {
      std::vector<GpuId> ids;
      for (int gpu = 0; gpu < size; ++gpu) ids.emplace(ids.begin() + random.next_below(gpu + 1), gpu);
      ids.resize(std::min(size, *group.count * group.replicas + random.next_below(3)));
      group.devices = ids;
      if (group.replicas > 1) group.match = {};
    }
    config.groups.push_back(group);
  }
  const auto make_random_endpoint = [&](bool may_name_member) {
    const GroupConfig& group = config.groups[random.next_below(groups)];
    std::string endpoint = group.name;
    const bool names_member = may_name_member && random.is_one_in(2);
    if (group.replicas > 1 && may_name_member && (names_member || random.is_one_in(3)))
      endpoint += std::format("#{}", random.next_below(2));
    if (names_member)
      endpoint += std::format(".{}", random.next_below(group.count.value_or(2) * group.slices));
    return endpoint;
  };
  config.links.emplace();
  for (int links = 1 + random.next_below(3); links > 0; --links) {
    LinkConfig link{.via = random.is_one_in(4) ? static_cast<Via>(1 + random.next_below(2)) : Via::nvlink};
    if (random.is_one_in(3)) {
      link.from = make_random_endpoint(true);
      link.to = make_random_endpoint(true);
      link.one_way = random.is_one_in(2);
    } else {
      link.within = make_random_endpoint(false);
      link.pattern = static_cast<Pattern>(random.next_below(4));
    }
    if (link.via == Via::nvlink && random.is_one_in(4)) link.min_width = 2;
    link.atomics = link.via != Via::any && random.is_one_in(8);
    config.links->push_back(link);
  }
  return config;
}

/// The GPUs of each group, with its replicas consecutive.
using Layout = std::vector<std::vector<int>>;

class Oracle {
 public:
  Oracle(const Config& config, const Machine& machine) : config_(config), machine_(machine) {}

  void for_each_layout(const std::function<void(const Layout&)>& visit) const {
    std::vector<int> order(machine_.gpus.size());
    std::iota(order.begin(), order.end(), 0);
    do {
      Layout layout(config_.groups.size());
      auto next = order.begin();
      for (std::size_t group = 0; group < layout.size(); ++group) {
        const int count = config_.groups[group].count.value_or(0) * config_.groups[group].replicas;
        if (order.end() - next < count) return;
        layout[group].assign(next, next + count);
        next += count;
      }
      std::vector<std::pair<int, int>> idle;
      for (; next != order.end(); ++next) {
        const int owner = find_unsized_owner(*next);
        idle.emplace_back(owner, owner < 0 ? *next : 0);
        if (owner >= 0) layout[owner].push_back(*next);
      }
      if (std::ranges::is_sorted(idle)) visit(layout);
    } while (std::ranges::next_permutation(order).found);
  }

  Feasibility evaluate(const Layout& layout) const {
    Feasibility feasibility = yes;
    for (std::size_t group = 0; group < layout.size() && feasibility != no; ++group) {
      feasibility = std::min(feasibility, evaluate_group(config_.groups[group], layout[group]));
    }
    for (const LinkConfig& link : *config_.links) {
      if (feasibility == no) break;
      const auto pairs = list_pairs(link, layout);
      if (!pairs) return no;
      for (const auto& [a, b] : *pairs)
        feasibility = std::min(
            {feasibility, evaluate_pair(link, a, b), link.one_way ? yes : evaluate_pair(link, b, a)});
    }
    return feasibility;
  }

  /// How many linked pairs, and pairs of unlinked groups, lack NVLink.
  std::size_t count_pairs_without_nvlink(const Layout& layout) const {
    std::vector<LinkConfig> links = *config_.links;
    for (const GroupConfig& group : config_.groups) {
      if (std::ranges::count(links, group.name, &LinkConfig::within) == 0)
        links.push_back({.within = group.name});
    }
    std::set<std::pair<int, int>> lacking;
    const LinkConfig nvlink{.via = Via::nvlink};
    for (const LinkConfig& link : links) {
      for (const auto& [a, b] : list_pairs(link, layout).value_or(Pairs{})) {
        if (std::min(evaluate_pair(nvlink, a, b), evaluate_pair(nvlink, b, a)) != yes)
          lacking.insert(std::minmax(a, b));
      }
    }
    return lacking.size();
  }

 private:
  using Pairs = std::vector<std::pair<int, int>>;

  bool has_model(const GroupConfig& group, int gpu) const {
    return !group.match.model || group.match.model == machine_.gpus[gpu].model;
  }

  int find_unsized_owner(int gpu) const {
    int owner = -1;
    int min_count = 100;
    for (int group = 0; group < std::ssize(config_.groups); ++group) {
      if (config_.groups[group].count || !has_model(config_.groups[group], gpu)) continue;
      int candidates = 0;
      for (int other = 0; other < std::ssize(machine_.gpus); ++other)
        candidates += has_model(config_.groups[group], other);
      if (candidates < min_count) owner = group;
      min_count = std::min(min_count, candidates);
    }
    return owner;
  }

  Feasibility evaluate_group(const GroupConfig& group, const std::vector<int>& gpus) const {
    if (gpus.empty() || gpus.size() % group.replicas != 0) return no;
    const std::size_t size = gpus.size() / group.replicas;
    Feasibility feasibility = yes;
    for (std::size_t i = 0; i < gpus.size(); ++i) {
      const std::optional<int> numa = machine_.gpus[gpus[i]].numa;
      if (!has_model(group, gpus[i]) || (numa && group.match.numa && numa != group.match.numa)) return no;
      if (!numa && (group.match.numa || (group.same_numa && size > 1))) feasibility = maybe;
      for (std::size_t j = i - i % size; j < i && group.same_numa; ++j) {
        if (numa && machine_.gpus[gpus[j]].numa && numa != machine_.gpus[gpus[j]].numa) return no;
      }
      if (const auto* list = std::get_if<std::vector<GpuId>>(&group.devices)) {
        const auto at = [&](std::size_t member) { return std::ranges::find(*list, GpuId{gpus[member]}); };
        const bool whole = list->size() == gpus.size();
        if (at(i) == list->end() || (i > 0 && (whole || i % size != 0) && at(i) < at(i - 1))) return no;
      }
    }
    return feasibility;
  }

  /// For each replica that `end` names, the GPU of each device that it names.
  std::optional<Layout> list_devices(const std::string& endpoint, const Layout& layout) const {
    const GroupConfig& group = config_.groups[endpoint[0] - 'a'];
    const std::vector<int>& gpus = layout[endpoint[0] - 'a'];
    Layout replicas(group.replicas);
    for (std::size_t i = 0; i < gpus.size(); ++i) {
      std::vector<int>& devices = replicas[i * group.replicas / gpus.size()];
      devices.insert(devices.end(), group.slices, gpus[i]);
    }
    if (const auto at = endpoint.find('#'); at != std::string::npos)
      replicas = {replicas[endpoint[at + 1] - '0']};
    if (const auto at = endpoint.find('.'); at != std::string::npos) {
      const std::size_t member = std::stoul(endpoint.substr(at + 1));
      if (member >= replicas[0].size()) return std::nullopt;
      replicas = {{replicas[0][member]}};
    }
    return replicas;
  }

  std::optional<Pairs> list_pairs(const LinkConfig& link, const Layout& layout) const {
    Pairs pairs;
    if (link.within.empty()) {
      const auto from = list_devices(link.from, layout);
      const auto to = list_devices(link.to, layout);
      if (!from || !to) return std::nullopt;
      for (const auto& sources : *from) {
        for (const auto& targets : *to) {
          for (const int a : sources) {
            for (const int b : targets) pairs.emplace_back(a, b);
          }
        }
      }
      return pairs;
    }
    const Layout replicas = *list_devices(link.within, layout);
    for (const auto& gpus : replicas) {
      for (std::size_t j = 0; j < gpus.size(); ++j) {
        for (std::size_t i = 0; i < j; ++i) {
          const std::array linked{true, j == i + 1 || j == i + gpus.size() - 1, j == i + 1, i == 0};
          if (linked.at(static_cast<std::size_t>(link.pattern))) pairs.emplace_back(gpus[i], gpus[j]);
        }
      }
    }
    return pairs;
  }

  Feasibility evaluate_pair(const LinkConfig& link, int from, int to) const {
    if (from == to || link.via == Via::any) return yes;
    const Connection& connection = machine_.connection(from, to);
    if (connection.peer_access == false) return no;
    if (!connection.nvlinks) return maybe;
    if (link.via == Via::nvlink && connection.nvlinks < link.min_width.value_or(1)) return no;
    return !link.atomics ? yes : !connection.atomics ? maybe : *connection.atomics ? yes : no;
  }

  const Config& config_;
  const Machine& machine_;
};

Layout get_layout(const Plan& plan, std::size_t groups) {
  Layout layout(groups);
  for (const PlannedDevice& device : plan.devices) {
    if (device.slice == 0) layout[device.name[0] - 'a'].push_back(*device.gpu);
  }
  return layout;
}

TEST_CASE("the planner agrees with exhaustive search") {
  std::map<Status, int> seen;
  for (unsigned seed = 0; seed < 300; ++seed) {
    RandomSource random(seed);
    const Machine machine = make_random_machine(random);
    const Config config = make_random_config(random, static_cast<int>(machine.gpus.size()));
    if (status_of(check_config(config)) == Status::invalid) continue;
    const Plan found = plan(config, machine, {});
    const Layout chosen = get_layout(found, config.groups.size());
    CAPTURE(seed, format_layout(found), format_findings(found));

    const Oracle oracle(config, machine);
    Feasibility best = no;
    std::size_t min_count = 100;
    oracle.for_each_layout([&](const Layout& layout) {
      const Feasibility feasibility = oracle.evaluate(layout);
      best = std::max(best, feasibility);
      if (feasibility == yes &&
          std::ranges::equal(layout, chosen, {}, std::ranges::size, std::ranges::size)) {
        min_count = std::min(min_count, oracle.count_pairs_without_nvlink(layout));
      }
    });
    REQUIRE(found.status() == std::array{Status::fail, Status::unknown, Status::pass}.at(best));
    ++seen[found.status()];
    if (best != no) CHECK(oracle.evaluate(chosen) == best);
    if (best == yes) CHECK(oracle.count_pairs_without_nvlink(chosen) == min_count);
    CHECK(format_findings(found).find("gave_up") == std::string::npos);
    CHECK(format_layout(plan(config, machine, {})) == format_layout(found));
  }
  for (const Status status : {Status::pass, Status::fail, Status::unknown}) CHECK(seen[status] >= 3);
}

}  // namespace
}  // namespace gantry::test
