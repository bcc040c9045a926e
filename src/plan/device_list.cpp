#include "plan/selection.hpp"

#include <gantry/text.hpp>

#include <strings.h>

#include <format>

// The `devices` key: which GPUs it names on this node.
namespace gantry::planner {
namespace {

std::string format_gpu_id(const GpuId& id) {
  if (const auto* ordinal = std::get_if<int>(&id)) return std::format("GPU {}", *ordinal);
  if (const auto* address = std::get_if<PciAddress>(&id)) return to_string(*address);
  return quote(std::get<std::string>(id));
}

Tristate is_named(const GpuId& id, const PhysicalDevice& device) {
  if (const auto* address = std::get_if<PciAddress>(&id)) {
    return test_fact(device.pci, [&](const PciAddress& pci) { return pci == *address; });
  }
  if (device.uuid.empty()) return Tristate::unknown;
  const auto& prefix = std::get<std::string>(id);
  return to_tristate(strncasecmp(device.uuid.c_str(), prefix.c_str(), prefix.size()) == 0);
}

std::optional<std::vector<int>> resolve_gpu_ids(const GroupConfig& group, const std::vector<GpuId>& ids,
                                                const Fabric& fabric, Report& report) {
  const Machine& machine = fabric.machine();
  const Location location = group.places.at("devices");
  std::vector<int> gpus;
  std::vector<std::string> missing;
  std::vector<std::string> undetermined;
  GpuSet seen(fabric.size());
  const auto add_finding = [&](std::string code, std::string_view problem, std::string hint,
                               std::vector<int> finding_gpus, Severity severity = Severity::error) {
    report.add({severity, std::move(code), std::format("{} {}", group.name, problem), std::move(hint),
                std::move(finding_gpus), location});
  };
  for (const GpuId& id : ids) {
    std::vector<int> named;
    bool has_unknown_identity = false;
    if (const auto* ordinal = std::get_if<int>(&id)) {
      if (*ordinal < fabric.visible().size()) named.push_back(*ordinal);
    } else {
      for (int gpu = 0; gpu < fabric.size(); ++gpu) {
        const Tristate result = is_named(id, machine.gpus[gpu]);
        if (result == Tristate::yes) named.push_back(gpu);
        has_unknown_identity = has_unknown_identity || result == Tristate::unknown;
      }
    }
    if (named.empty()) {
      (has_unknown_identity ? undetermined : missing).push_back(format_gpu_id(id));
    } else if (named.size() > 1) {
      add_finding("device.ambiguous",
                  std::format("lists {}, which fits {}", format_gpu_id(id), format_gpu_list(named)),
                  "Write more of the UUID; `gantry discover` shows each.", named);
    } else if (!machine.gpus[named[0]].visible) {
      add_finding("device.hidden",
                  std::format("lists {}, which is in the node but hidden from CUDA", format_gpu_id(id)),
                  "Add it to CUDA_VISIBLE_DEVICES, or unset that variable.", named);
    } else if (seen.contains(named[0])) {
      add_finding("device.repeated",
                  std::format("lists GPU {} twice, once as {}", named[0], format_gpu_id(id)),
                  "List each GPU once. To split a GPU, use `slices`.", named);
    } else {
      seen.insert(named[0]);
      gpus.push_back(named[0]);
    }
  }
  if (!missing.empty()) {
    add_finding("device.missing",
                std::format("lists {}, not among the {} that CUDA shows{}", join(missing),
                            count_of(fabric.visible().size(), "GPU"), explain_absent_gpus(machine)),
                "`gantry discover` shows each GPU's number, PCI address and UUID. Numbers start at 0.", {});
  }
  if (!undetermined.empty()) {
    add_finding("device.unknown",
                std::format("lists {}, but not every GPU's identity is known", join(undetermined)),
                unknown_hint, {}, Severity::unknown);
  }
  return gpus.size() == ids.size() ? std::optional{gpus} : std::nullopt;
}

std::optional<std::vector<int>> get_rank_gpus(const GroupConfig& group, const Fabric& fabric,
                                              const Rank& rank, Report& report) {
  const Location location = group.places.at("devices");
  if (rank.index < 0 || rank.index >= rank.count) {
    report.add(
        {Severity::unknown,
         "rank.unknown",
         "`per_rank` needs this process's local rank and the number of ranks on the node, and " +
             (rank.missing_variable.empty() ? "the launcher gives no valid pair"
                                            : rank.missing_variable + " is not set"),
         "Set both variables, start the application with srun, mpirun or torchrun, or pass a `Rank` to "
         "`plan`.",
         {},
         location});
    return std::nullopt;
  }
  std::vector<int> gpus = fabric.visible().to_vector();
  const int visible = static_cast<int>(gpus.size());
  const auto warn = [&](std::string code, std::string_view consequence) {
    report.add({Severity::warning,
                std::move(code),
                std::format("{} ranks do not share {} evenly, so {}", rank.count, count_of(visible, "GPU"),
                            consequence),
                "Check that no GPU is missing, and start a number of ranks that divides the GPUs.",
                {},
                location});
  };
  if (visible < rank.count) {
    // Fewer GPUs than ranks implies GPU binding, which leaves one GPU visible or shows the others as hidden.
    if (visible > 1 && visible == fabric.size())
      warn("rank.shared", "this rank takes them all as bound to it");
    return gpus;
  }
  if (visible % rank.count != 0) {
    warn("rank.uneven", "no rank gets " + format_gpu_list(std::span{gpus}.last(visible % rank.count)));
  }
  const int gpus_per_rank = visible / rank.count;
  return std::vector(gpus.begin() + rank.index * gpus_per_rank,
                     gpus.begin() + (rank.index + 1) * gpus_per_rank);
}

}  // namespace

std::string explain_absent_gpus(const Machine& machine) {
  std::vector<int> hidden;
  std::vector<int> split;
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    if (machine.gpus[gpu].mig == true) {
      split.push_back(gpu);
    } else if (!machine.gpus[gpu].visible) {
      hidden.push_back(gpu);
    }
  }
  std::string clause;
  if (!split.empty()) clause += "; MIG, which changes what CUDA shows, is on for " + format_gpu_list(split);
  if (!hidden.empty()) {
    clause +=
        std::format("; the node also has {}, hidden as by CUDA_VISIBLE_DEVICES", format_gpu_list(hidden));
  }
  return clause;
}

std::optional<std::vector<int>> resolve_devices(const GroupConfig& group, const Fabric& fabric,
                                                const Rank& rank, Report& report) {
  if (const auto* ids = std::get_if<std::vector<GpuId>>(&group.devices))
    return resolve_gpu_ids(group, *ids, fabric, report);
  if (std::get<DeviceSet>(group.devices) == DeviceSet::per_rank)
    return get_rank_gpus(group, fabric, rank, report);
  return fabric.visible().to_vector();
}

}  // namespace gantry::planner
