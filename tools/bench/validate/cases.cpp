#include "cases.hpp"

#include <gantry/machine.hpp>

#include <algorithm>
#include <array>
#include <format>
#include <random>

namespace gantry::bench {
namespace {

using LinkPredicate = std::function<bool(int, int)>;
using TextGenerator = std::function<std::string()>;

/// The snapshot has every field that discovery saves. GPU pairs that satisfy `has_nvlink` are connected
/// through NVSwitches.
TextGenerator make_snapshot_generator(int size, const LinkPredicate& has_nvlink) {
  return [=] {
    Machine machine{.host = "bench", .driver = Version{580, 65}, .cuda = Version{13, 0}};
    for (int gpu = 0; gpu < size; ++gpu) {
      machine.gpus.push_back(
          {.uuid = std::format("GPU-{:08x}-0000-4000-8000-000000000000", gpu),
           .model = "NVIDIA H100 80GB HBM3",
           .pci = PciAddress{static_cast<std::uint32_t>(gpu / 8), static_cast<std::uint8_t>(16 + gpu % 8)},
           .compute = Version{9, 0},
           .memory = std::uint64_t{80} << 30,
           .free_memory = (std::uint64_t{79} << 30) + gpu,
           .multiprocessors = 132,
           .threads_per_multiprocessor = 2048,
           .numa = gpu / 4,
           .cpus = {gpu / 4 * 2, gpu / 4 * 2 + 1},
           .ecc = true,
           .mig = false,
           .compute_mode = ComputeMode::shared,
           .pcie_gen = 5,
           .pcie_width = 16,
           .nvlinks = 18,
           .switch_nvlinks = 18,
           .processes = 0,
           .health = {false, false, true, 0, false}});
    }
    machine.connections.resize(size * size);
    for (int b = 0; b < size; ++b) {
      for (int a = 0; a < b; ++a) {
        const bool linked = has_nvlink(a, b);
        const PciePath path = a / 2 == b / 2   ? PciePath::one_switch
                              : a / 4 == b / 4 ? PciePath::numa_node
                                               : PciePath::system;
        machine.connection(a, b) =
            machine.connection(b, a) = {static_cast<std::uint8_t>(linked ? 18 : 0), path, true, linked};
      }
    }
    return to_snapshot(machine);
  };
}

const LinkPredicate fully_connected = [](int, int) { return true; };

LinkPredicate make_trays(int size) {
  return [=](int a, int b) { return a / size == b / size; };
}

LinkPredicate make_torus(int rows, int columns) {
  return [=](int a, int b) {
    return a / columns == b / columns ? b - a == 1 || b - a == columns - 1
                                      : b - a == columns || b - a == (rows - 1) * columns;
  };
}

/// Connects each pair with a probability of `permille` / 1000.
LinkPredicate make_random_links(unsigned permille, unsigned seed) {
  return [=](int a, int b) {
    std::uint64_t hash = (std::uint64_t{seed} << 32 | (a * 1024 + b)) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
    return (hash >> 32) % 1000 < permille;
  };
}

std::string make_single_group_config(std::string_view keys, std::string_view pattern) {
  return std::format("groups: {{a: {{{}}}}}\nlinks: [{{within: a, via: nvlink, pattern: {}}}]\n", keys,
                     pattern);
}

/// One group per element of `sizes`, with NVLink within each group and, if `chained`, from each to the next.
std::string make_multi_group_config(const std::vector<int>& sizes, bool chained) {
  std::string groups = "groups:\n";
  std::string links = "links:\n";
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    groups += std::format("  g{}: {{count: {}}}\n", i, sizes[i]);
    links += std::format("  - {{within: g{}, via: nvlink}}\n", i);
    if (chained && i > 0) links += std::format("  - {{from: g{}.0, to: g{}.0, via: nvlink}}\n", i - 1, i);
  }
  return groups + links;
}

Case make_random_case(int size, std::mt19937& random) {
  const auto draw_below = [&](int bound) { return static_cast<int>(random() % bound); };
  const auto seed = static_cast<unsigned>(random());
  const int tray_size = std::max(2, size >> draw_below(5));
  const LinkPredicate sparse = make_random_links(std::min(900, (3 + draw_below(12)) * 1000 / size), seed);
  const LinkPredicate faults = make_random_links((1 + draw_below(4)) * 1000 / size, seed);
  const std::array<LinkPredicate, 4> fabrics{
      sparse, make_trays(tray_size), make_torus(4, size / 4),
      [=](int a, int b) { return a / tray_size == b / tray_size && !faults(a, b); }};
  constexpr std::array patterns{"mesh", "ring", "line", "star"};
  std::string groups = "groups:\n";
  std::string links = "links:\n";
  const int count = 1 + draw_below(4);
  for (int group = 0; group < count; ++group) {
    const int gpus_per_group = size / count;
    const int replica_size =
        1 + draw_below(draw_below(2) == 0 ? std::min(gpus_per_group, 8) : gpus_per_group);
    groups +=
        std::format("  g{}: {{count: {}, replicas: {}, same_numa: {}}}\n", group, replica_size,
                    1 + draw_below(gpus_per_group / replica_size), replica_size <= 4 && draw_below(4) == 0);
    links +=
        std::format("  - {{within: g{}, via: nvlink, pattern: {}}}\n", group, patterns.at(draw_below(4)));
    if (group > 0 && draw_below(2) == 0)
      links += std::format("  - {{from: g{}, to: g{}, via: any}}\n", group - 1, group);
  }
  return {"random nodes and configs", size, make_snapshot_generator(size, fabrics.at(draw_below(4))),
          groups + links};
}

void add_cases_for_size(int size, unsigned seed, std::vector<Case>& cases) {
  const auto add_case = [&](std::string name, const LinkPredicate& has_nvlink, std::string config,
                            std::optional<Status> expected) {
    cases.push_back(
        {std::move(name), size, make_snapshot_generator(size, has_nvlink), std::move(config), expected});
  };
  const int tray_size = size == 8 ? 4 : 8;
  const int replica_count = size / tray_size * (tray_size / 3);
  const LinkPredicate grid =
      make_torus(size == 1024 ? 32 : size / 12 + (size == 8 ? 2 : 0), size == 1024 ? 32
                                                                      : size == 8  ? 4
                                                                                   : 12);
  add_case("mesh of all", fully_connected, make_single_group_config("expect: {min_nvlinks: 18}", "mesh"),
           Status::pass);
  cases.push_back({"mesh of all, as JSON", size, make_snapshot_generator(size, fully_connected),
                   make_single_group_config("", "mesh"), Status::pass, true});
  add_case(
      "mesh of all, one link down", [](int a, int b) { return a != 2 || b != 5; },
      make_single_group_config("", "mesh"), Status::fail);
  add_case(
      "mesh of all, no NVLink", [](int, int) { return false; }, make_single_group_config("", "mesh"),
      Status::fail);
  add_case("half of a switch, any links", fully_connected,
           std::format("groups: {{a: {{count: {}}}}}", size / 2), Status::pass);
  add_case("replicas that fill trays", make_trays(tray_size),
           make_single_group_config(std::format("count: 3, replicas: {}", replica_count), "mesh"),
           Status::pass);
  add_case("one group too many for trays", make_trays(tray_size),
           make_multi_group_config(std::vector(size == 8 ? 1 : replica_count + 1, size == 8 ? 5 : 3), false),
           Status::fail);
  add_case("ring through a torus", grid, make_single_group_config("", "ring"), Status::pass);
  add_case("odd ring on an even torus", grid,
           make_single_group_config(std::format("count: {}", size - 1), "ring"), Status::fail);
  add_case("a line of single groups", grid, make_multi_group_config(std::vector(size, 1), true),
           std::nullopt);
  add_case("mesh among random faults", make_random_links(size == 1024 ? 985 : 900, seed),
           make_single_group_config(std::format("count: {}", size / 3), "mesh"), std::nullopt);
  add_case("ring on a sparse random node", make_random_links(8000 / size / (size == 8 ? 2 : 1), seed),
           make_single_group_config("", "ring"), std::nullopt);
  std::mt19937 random(seed);
  for (int i = 0; i < (size == 1024 ? 8 : 40); ++i) cases.push_back(make_random_case(size, random));
}

}  // namespace

std::vector<Case> make_validate_cases(unsigned seed) {
  std::vector<Case> cases;
  for (const int size : {8, 72, 1024}) add_cases_for_size(size, seed, cases);

  const TextGenerator small_machine = make_snapshot_generator(8, fully_connected);
  const std::string minimal_config = "groups: {a: {}}\n";
  std::string nested_aliases = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 60; ++i) nested_aliases += std::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  const auto add_invalid_case = [&](std::string name, TextGenerator machine, std::string config) {
    cases.push_back({std::move(name), 0, std::move(machine), std::move(config), Status::invalid});
  };
  add_invalid_case("config over 1 MiB", small_machine, minimal_config + std::string(1 << 20, '#'));
  add_invalid_case("config of 100,000 levels", small_machine, std::string(100'000, '['));
  add_invalid_case("config of nested aliases", small_machine, nested_aliases);
  add_invalid_case(
      "machine over 16 MiB", [] { return "gpus: 1\n" + std::string(16 << 20, '#'); }, minimal_config);
  add_invalid_case("machine of 1,025 GPUs", [] { return "gpus: 1025\n"; }, minimal_config);
  add_invalid_case("a mesh of 16,384 slices", make_snapshot_generator(1024, fully_connected),
                   "groups: {a: {slices: 16}}\n");
  return cases;
}

}  // namespace gantry::bench
