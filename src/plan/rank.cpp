#include <gantry/plan.hpp>
#include <gantry/text.hpp>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

namespace gantry {
namespace {

/// Marks a missing or malformed rank value, which the planner rejects.
constexpr int invalid_value = -1;

/// The first of these variables that is set and not empty.
std::string_view get_first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

int to_number(std::string_view text) {
  const std::int64_t number = parse_integer(text).value_or(invalid_value);
  return number >= 0 && number <= std::numeric_limits<int>::max() ? static_cast<int>(number) : invalid_value;
}

/// The count for one node in a list such as `4(x2),3`.
int parse_task_count(std::string_view list, int node) {
  if (list.find_first_of(",(") == std::string_view::npos) return to_number(list);
  while (!list.empty() && node >= 0) {
    const std::string_view item = list.substr(0, list.find(','));
    list.remove_prefix(std::min(list.size(), item.size() + 1));
    const std::size_t repeat_offset = item.find("(x");
    const int nodes = repeat_offset == std::string_view::npos
                          ? 1
                          : to_number(item.substr(repeat_offset + 2, item.size() - repeat_offset - 3));
    if (nodes == invalid_value) break;
    if (node < nodes) return to_number(item.substr(0, repeat_offset));
    node -= nodes;
  }
  return invalid_value;
}

bool slurm_binds_gpus() {
  const std::string_view binding = get_first_variable({"SLURM_GPU_BIND", "SLURM_TRES_BIND"});
  if (binding.find("none") != std::string_view::npos) return false;
  if (binding.find("per_task") != std::string_view::npos || binding.find("_gpu:") != std::string_view::npos)
    return true;
  return !get_first_variable({"SLURM_GPUS_PER_TASK"}).empty() ||
         get_first_variable({"SLURM_TRES_PER_TASK"}).find("gpu") != std::string_view::npos;
}

/// The names of a launcher's variables.
struct Launcher {
  const char* local_rank;
  const char* local_size;
  const char* global_variable;  ///< Only shows that the launcher is in use.
};

/// Innermost first. torchrun's `RANK` is too generic to show anything, and PMIx has no local variables.
constexpr std::array<Launcher, 7> launchers{{
    {"LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK"},
    {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_RANK"},
    {"MPI_LOCALRANKID", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_RANKID"},
    {"PMI_LOCAL_RANK", "PMI_LOCAL_SIZE", "PMI_RANK"},
    {"LOCAL_RANK", "LOCAL_WORLD_SIZE", "PMIX_RANK"},
}};

Rank make_incomplete_rank(const char* missing_variable) {
  return {invalid_value, invalid_value, missing_variable};
}

/// Empty outside a Slurm job step.
std::optional<Rank> read_slurm_rank() {
  const std::string_view index = get_first_variable({"SLURM_LOCALID"});
  // A batch script has a local id and the job's task counts, but it is one process.
  const bool is_script =
      !get_first_variable({"SLURM_JOB_ID"}).empty() &&
      get_first_variable({"SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_TASKS_PER_NODE"}).empty();
  if (index.empty() && !get_first_variable({"SLURM_PROCID"}).empty())
    return make_incomplete_rank("SLURM_LOCALID");
  if (index.empty() || (is_script && index == "0")) return std::nullopt;
  const std::string_view tasks =
      get_first_variable({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"});
  if (tasks.empty()) return make_incomplete_rank("SLURM_STEP_TASKS_PER_NODE");
  const std::string_view node = get_first_variable({"SLURM_NODEID"});
  const int count = parse_task_count(tasks, to_number(node));
  if (count == invalid_value && node.empty()) return make_incomplete_rank("SLURM_NODEID");
  return Rank{to_number(index), count};
}

}  // namespace

Rank Rank::from_environment() {
  std::optional<Rank> incomplete;
  int max_local_rank = 0;
  for (const Launcher& launcher : launchers) {
    const std::string_view index = get_first_variable({launcher.local_rank});
    const std::string_view count = get_first_variable({launcher.local_size});
    if (!index.empty() && !count.empty()) return {to_number(index), to_number(count)};
    max_local_rank = std::max(max_local_rank, to_number(index));
    if (!incomplete &&
        !get_first_variable({launcher.local_rank, launcher.local_size, launcher.global_variable}).empty())
      incomplete = make_incomplete_rank(index.empty() ? launcher.local_rank : launcher.local_size);
  }
  // Slurm comes last, since the others often run inside one of its tasks. If that is the node's only task,
  // Slurm's rank is not that of the processes that they started.
  const std::optional<Rank> slurm = read_slurm_rank();
  if (!slurm || (slurm->count == 1 && max_local_rank > 0)) return incomplete.value_or(Rank{});
  if (slurm_binds_gpus()) return {};
  return slurm->missing_variable.empty() ? *slurm : incomplete.value_or(*slurm);
}

}  // namespace gantry
