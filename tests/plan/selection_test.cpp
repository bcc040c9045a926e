#include "nodes.hpp"

#include <unistd.h>

#include <utility>

namespace gantry::test {
namespace {

Machine make_mixed_node() {
  Machine machine = make_pcie_node(4);
  machine.gpus[1].model = "Tesla T4";
  machine.gpus[1].memory = machine.gpus[1].free_memory = 16 * gib;
  machine.gpus[1].compute = Version{7, 5};
  return machine;
}

TEST_CASE("groups get the GPUs that they request") {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"main: {}", "main=0-3"},
      {"a: {devices: [3, '0000:11:00.0', GPU-A000]}", "a=3,1,0"},
      {"a: {devices: [3, 0, 2], count: 2}", "a=3,2"},
      {"a: {devices: [3, 0, 2, 1], replicas: 2}", "a#0=3,0 a#1=2,1"},
      {"a: {match: {model: '*h100*'}}", "a=0,2-3"},
      {"a: {match: {min_memory: 17GiB, numa: 0}}", "a=0"},
      {"a: {match: {min_compute: 8.0}, count: 2}", "a=2-3"},
      {"a: {}, b: {match: {model: '*T4'}}", "a=0,2-3 b=1"},
      {"a: {}, b: {devices: [0]}", "a=1-3 b=0"},
      {"a: {count: 2}, b: {count: 2, match: {numa: 0}}", "a=2-3 b=0-1"},
      {"a: {count: 1}, b: {count: 2, same_numa: true}, c: {devices: [1]}", "a=0 b=2-3 c=1"},
      {"a: {replicas: 2}", "a#0=0-1 a#1=2-3"},
      {"a: {devices: [2], slices: 3}", "a=2,2,2"},
      {"a: {devices: cpu}, b: {count: 1}", "a=cpu b=0"},
  };
  for (const auto& [groups, layout] : cases) {
    CAPTURE(groups);
    CHECK(plan_clean_layout(std::format("groups: {{{}}}", groups), make_mixed_node()) == layout);
  }
}

TEST_CASE("a model that matches only a substring gets a glob as a hint") {
  const auto hint = [](const std::string& model) {
    const Plan plan = make_plan("groups: {a: {match: {model: " + model + "}}}", make_mixed_node());
    return require_single_finding(plan, Severity::error, "group.no_match").hint;
  };
  for (const char* part : {"H100", "'H100*'"})
    CHECK(hint(part).starts_with("`model` must fit the whole name: write `'*H100*'`. Compare"));
  CHECK(hint("A100").starts_with("Compare"));
  CHECK(hint("'*H100', min_memory: 1TiB").starts_with("Compare"));
}

TEST_CASE("a group that cannot be filled reports the cause and its location") {
  struct Case {
    const char* groups;
    const char* code;
    const char* at;
    const char* phrase;
  };
  const std::vector<Case> cases{
      {"a: {count: 5}", "group.too_few", "5", "`count: 4` would fit"},
      {"a: {count: 4, match: {min_memory: 17GiB}}", "group.too_few", "17GiB", "16GiB of memory on GPU 1"},
      {"a: {match: {model: '*B200*'}}", "group.no_match", "'*B200*'", "`NVIDIA H100` on GPUs 0,2-3"},
      {"a: {count: 3}, b: {count: 2}", "group.conflict", "2", "a and b need 5 GPUs"},
      {"a: {count: 4}, b: {}", "group.conflict", "", "a and b need 5 GPUs"},
      {"a: {devices: [0]}, b: {devices: [GPU-a000]}", "group.conflict", "devices", "only GPU 0"},
      {"a: {match: {numa: 1}}, b: {match: {numa: 1, model: '*'}}", "group.conflict", "",
       "leave too few GPUs for b"},
      {"a: {replicas: 3}", "group.uneven", "3", "4 GPUs"},
      {"a: {count: 3, same_numa: true}", "group.not_same_numa", "true", "Use `count: 2`"},
      {"a: {devices: [4, 5]}", "device.missing", "devices", "GPU 4 and GPU 5"},
      {"a: {devices: ['0000:65:00.0']}", "device.missing", "devices", "0000:65:00.0"},
      {"a: {devices: [GPU-a00]}", "device.ambiguous", "devices", "GPUs 0-3"},
      {"a: {devices: [1, GPU-a001]}", "device.repeated", "devices", "GPU 1 twice"},
  };
  for (const auto& [groups, code, at, phrase] : cases) {
    CAPTURE(groups);
    const Plan plan = make_plan(std::format("groups: {{{}}}", groups), make_mixed_node());
    CHECK(get_source_text(require_single_finding(plan, Severity::error, code, {phrase})).starts_with(at));
  }
}

TEST_CASE("a listed GPU that does not match is a warning") {
  const Plan plan = make_plan("groups: {a: {devices: [0, 1], match: {model: '*H100'}}}", make_mixed_node());
  require_single_finding(plan, Severity::warning, "group.listed_but_refused", {"GPU 1"});
  CHECK(format_layout(plan) == "a=0");
}

TEST_CASE("a hidden GPU is distinguished from a missing one, and MIG is named") {
  Machine machine = make_pcie_node(4);
  const char* four = "{node: {gpus: 4}, groups: {a: {}}}";
  require_single_finding(make_plan(four, make_pcie_node(3)), Severity::error, "node.gpu_count", {"lost GPU"});

  machine.gpus[3].visible = false;
  CHECK(plan_clean_layout("groups: {a: {}}", machine) == "a=0-2");
  require_single_finding(make_plan(four, machine), Severity::error, "node.gpu_count", {"GPU 3, hidden"});
  require_single_finding(make_plan("groups: {a: {devices: [GPU-a003]}}", machine), Severity::error,
                         "device.hidden");
  require_single_finding(make_plan("groups: {a: {devices: [3]}}", machine), Severity::error, "device.missing",
                         {"hidden"});

  machine.gpus[0].mig = machine.gpus[3].mig = true;
  require_single_finding(make_plan(four, machine), Severity::error, "node.gpu_count", {"MIG, which"});
}

TEST_CASE("a driver that cannot start is one finding, and does not block CPU groups") {
  Machine machine = make_pcie_node(2);
  for (PhysicalDevice& gpu : machine.gpus) gpu.visible = false;
  machine.findings = {{Severity::error, "driver.mismatch", "error 803", "Reboot."}};
  require_single_finding(make_plan("{node: {gpus: 2}, groups: {a: {}}}", machine), Severity::error,
                         "driver.mismatch");
  const Plan on_cpu = make_plan("groups: {a: {devices: cpu}}", machine);
  require_single_finding(on_cpu, Severity::warning, "driver.mismatch");
  CHECK(on_cpu.devices.at(0).pools.at(0).limit == assumed_memory * 9 / 10);
  require_single_finding(make_plan("groups: {a: {}}", Machine{}), Severity::error, "group.too_few");
}

TEST_CASE("an unknown fact matters only where the choice depends on it") {
  Machine machine = make_pcie_node(4);
  machine.gpus[0].numa.reset();
  CHECK(plan_clean_layout("groups: {a: {count: 1, match: {numa: 0}}}", machine) == "a=1");
  require_single_finding(make_plan("groups: {a: {count: 2, match: {numa: 0}}}", machine), Severity::unknown,
                         "match.unknown");
  require_single_finding(make_plan("groups: {a: {match: {numa: 0}}, b: {}}", machine), Severity::unknown,
                         "match.unknown");
  require_single_finding(make_plan("groups: {a: {count: 3, same_numa: true}}", machine), Severity::unknown,
                         "group.numa_unknown");
  require_single_finding(make_plan("groups: {a: {devices: [GPU-a0]}}", make_blank_node(2)), Severity::unknown,
                         "device.unknown");
  CHECK(plan_clean_layout("groups: {a: {}}", make_blank_node(2)) == "a=0-1");
}

TEST_CASE("a file that lists only some GPUs cannot fail a count") {
  Machine machine = make_pcie_node(2);
  machine.findings = {{Severity::unknown, "machine.incomplete"}};
  CHECK(make_plan("{node: {gpus: 4}, groups: {a: {count: 4}}}", machine).status() == Status::unknown);
  CHECK(make_plan("{node: {gpus: 1}, groups: {a: {}}}", machine).status() == Status::fail);
}

TEST_CASE("a config or machine built in code is validated before use") {
  CHECK(plan({.groups = {{.name = "a", .count = -1}}}, make_pcie_node(2), {}).status() == Status::invalid);
  Machine machine = make_pcie_node(2);
  machine.connections.pop_back();
  require_single_finding(make_plan("groups: {a: {}}", machine), Severity::invalid, "machine.malformed");
}

TEST_CASE("each rank gets an even share") {
  const char* config = "groups: {a: {devices: per_rank}}";
  CHECK(plan_clean_layout(config, make_pcie_node(8)) == "a=0-7");
  CHECK(plan_clean_layout(config, make_pcie_node(8), {2, 4}) == "a=4-5");
  CHECK(plan_clean_layout(config, make_pcie_node(1), {5, 8}) == "a=0");
  require_single_finding(make_plan(config, make_pcie_node(7), {1, 2}), Severity::warning, "rank.uneven",
                         {"GPU 6"});
  require_single_finding(make_plan(config, make_pcie_node(7), {1, 8}), Severity::warning, "rank.shared");
  require_single_finding(make_plan(config, make_pcie_node(8), {4, 4}), Severity::unknown, "rank.unknown");
}

TEST_CASE("the rank comes from the innermost launcher") {
  using Variables = std::vector<std::pair<std::string, std::string>>;
  const auto read_rank = [](const Variables& variables) {
    std::vector<std::string> entries;
    entries.reserve(variables.size());
    for (const auto& [name, value] : variables) entries.push_back(name + "=" + value);
    std::vector<char*> block(entries.size() + 1);
    std::ranges::transform(entries, block.begin(), [](std::string& entry) { return entry.data(); });
    char** const saved = std::exchange(environ, block.data());
    const Rank rank = Rank::from_environment();
    environ = saved;
    if (rank.missing_variable.empty()) return std::format("{}/{}", rank.index, rank.count);
    require_single_finding(make_plan("groups: {g: {devices: per_rank}}", make_pcie_node(8), rank),
                           Severity::unknown, "rank.unknown", {rank.missing_variable + " is not set"});
    return rank.missing_variable;
  };
  CHECK(read_rank({}) == "0/1");
  CHECK(read_rank({{"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "2"}}) == "1/2");
  CHECK(read_rank({{"SLURM_LOCALID", "0"},
                   {"OMPI_COMM_WORLD_LOCAL_RANK", "3"},
                   {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}) == "3/4");
  CHECK(read_rank({{"PMI_RANK", "11"}, {"PMI_LOCAL_RANK", "3"}, {"PMI_LOCAL_SIZE", "8"}}) == "3/8");
  CHECK(read_rank({{"PMI_RANK", "11"}, {"PALS_LOCAL_RANKID", "3"}, {"PALS_LOCAL_SIZE", "4"}}) == "3/4");
  CHECK(read_rank({{"LOCAL_RANK", "3"}}) == "LOCAL_WORLD_SIZE");
  CHECK(read_rank({{"RANK", "3"}, {"WORLD_SIZE", "8"}}) == "LOCAL_RANK");
  CHECK(read_rank({{"SLURM_PROCID", "3"}}) == "SLURM_LOCALID");
  CHECK(read_rank({{"LOCAL_WORLD_SIZE", "8"}}) == "LOCAL_RANK");
  CHECK(read_rank({{"PMI_RANK", "11"}, {"PMI_SIZE", "16"}}) == "PMI_LOCAL_RANK");
  CHECK(read_rank({{"PALS_LOCAL_RANKID", "3"}}) == "PALS_LOCAL_SIZE");
  CHECK(read_rank({{"OMPI_COMM_WORLD_RANK", "3"}}) == "OMPI_COMM_WORLD_LOCAL_RANK");
  CHECK(read_rank({{"SLURM_LOCALID", "3"}}) == "SLURM_STEP_TASKS_PER_NODE");
  CHECK(read_rank({{"LOCAL_RANK", "3"}, {"SLURM_LOCALID", "0"}, {"SLURM_JOB_ID", "7"}}) ==
        "LOCAL_WORLD_SIZE");
  CHECK(read_rank({{"LOCAL_RANK", "3"}, {"SLURM_LOCALID", "0"}, {"SLURM_STEP_TASKS_PER_NODE", "1"}}) ==
        "LOCAL_WORLD_SIZE");
  CHECK(read_rank({{"LOCAL_RANK", "3"},
                   {"PMI_RANK", "11"},
                   {"SLURM_LOCALID", "3"},
                   {"SLURM_STEP_TASKS_PER_NODE", "8"}}) == "3/8");
  const auto on_node = [&](const char* node) {
    return read_rank(
        {{"SLURM_LOCALID", "1"}, {"SLURM_NODEID", node}, {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"}});
  };
  CHECK(on_node("1") == "1/4");
  CHECK(on_node("2") == "1/3");
  CHECK(on_node("3") == "1/-1");
  CHECK(read_rank({{"SLURM_LOCALID", "0"}, {"SLURM_JOB_ID", "7"}, {"SLURM_TASKS_PER_NODE", "8"}}) == "0/1");
  CHECK(read_rank({{"SLURM_LOCALID", "1"}, {"SLURM_TASKS_PER_NODE", "2"}, {"SLURM_GPUS_PER_TASK", "4"}}) ==
        "0/1");
}

}  // namespace
}  // namespace gantry::test
