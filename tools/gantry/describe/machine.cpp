#include "describe.hpp"
#include "layout.hpp"

#include <gantry/health.hpp>
#include <gantry/text.hpp>

#include <format>
#include <map>
#include <set>

namespace gantry::cli {
namespace {

using namespace layout;

template <class T, class Formatter>
std::string format_optional(const std::optional<T>& value, Formatter formatter) {
  return value ? formatter(*value) : "";
}

std::string format_number(int value) { return std::to_string(value); }

std::string format_notes(const PhysicalDevice& gpu, const std::string& health_codes) {
  std::string notes;
  if (!gpu.visible) append(notes, "hidden");
  if (gpu.mig == true) append(notes, "MIG");
  if (gpu.compute_mode > ComputeMode::shared) append(notes, to_string(*gpu.compute_mode));
  if (gpu.processes > 0) append(notes, std::format("busy ({})", *gpu.processes));
  if (gpu.mps_server == true) append(notes, "MPS");
  if (!health_codes.empty()) append(notes, health_codes);
  return notes;
}

Row make_gpu_row(const PhysicalDevice& gpu, const std::string& health_codes) {
  std::string pcie = format_optional(gpu.pcie_gen, [](int gen) { return std::format("gen {}", gen); });
  if (gpu.pcie_width) append(pcie, std::format("x{}", *gpu.pcie_width), " ");
  return {escape(gpu.model),
          format_optional(gpu.compute, [](const Version& version) { return to_string(version); }),
          format_optional(gpu.multiprocessors, format_number),
          format_optional(gpu.memory, format_bytes),
          format_optional(gpu.ecc, [](bool on) { return std::string(on ? "on" : "off"); }),
          pcie,
          format_optional(gpu.nvlinks, format_number) + (gpu.switch_nvlinks > 0 ? " (switch)" : ""),
          format_notes(gpu, health_codes)};
}

/// On a large node, identical GPUs share a row.
std::string format_gpu_table(const Machine& machine) {
  std::vector<Row> rows{{"GPU", "Model", "Compute", "SMs", "Memory", "ECC", "PCIe", "NVLinks", "Notes"}};
  std::vector<std::string> health_codes(machine.gpus.size());
  for (const Finding& finding : evaluate_health(machine)) {
    for (const int gpu : finding.gpus) append(health_codes[gpu], finding.code);
  }
  std::map<Row, std::size_t> row_indices;
  std::vector<std::vector<int>> members(1);
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    Row cells = make_gpu_row(machine.gpus[gpu], health_codes[gpu]);
    const auto [at, is_new] = row_indices.try_emplace(cells, rows.size());
    if (!is_new && machine.gpus.size() > max_detailed_gpus) {
      members[at->second].push_back(gpu);
      continue;
    }
    cells.insert(cells.begin(), "");
    rows.push_back(std::move(cells));
    members.push_back({gpu});
  }
  for (std::size_t row = 1; row < rows.size(); ++row) rows[row][0] = format_index_list(members[row]);
  return table(rows);
}

std::string format_identities(const Machine& machine) {
  std::vector<Row> rows{{"GPU", "PCI address", "UUID", "Free"}};
  bool has_identity = false;
  for (const PhysicalDevice& gpu : machine.gpus) {
    rows.push_back({std::to_string(rows.size() - 1),
                    format_optional(gpu.pci, [](const PciAddress& pci) { return to_string(pci); }),
                    escape(gpu.uuid), format_optional(gpu.free_memory, format_bytes)});
    has_identity = has_identity || gpu.pci || !gpu.uuid.empty() || gpu.free_memory;
  }
  if (!has_identity) return "";
  return machine.gpus.size() > max_detailed_gpus
             ? "  A snapshot (-o FILE) has each GPU's PCI address and UUID.\n"
             : "\n" + table(rows);
}

std::string format_connection(const Connection& connection) {
  const bool has_nvlink = connection.nvlinks > 0;
  const std::string label = has_nvlink        ? std::format("NV{}", *connection.nvlinks)
                            : connection.path ? to_string(*connection.path)
                                              : "";
  if (connection.peer_access == false) return label + "!";
  if (!connection.peer_access) return label + "?";
  return label.empty() ? "P2P" : label;
}

/// Formats the number of links of each kind, and the NVLink components.
std::string format_link_summary(const Machine& machine, int size) {
  using Kind = std::tuple<std::optional<std::uint8_t>, std::optional<PciePath>, std::optional<bool>>;
  struct ConnectionCount {
    const Connection* example;
    std::size_t count;
  };
  std::map<Kind, ConnectionCount> kinds;
  for (int from = 0; from < size; ++from) {
    for (int to = 0; to < size; ++to) {
      const Connection& link = machine.connection(from, to);
      const Kind kind =
          link.nvlinks > 0 ? Kind{link.nvlinks, {}, link.peer_access} : Kind{{}, link.path, link.peer_access};
      if (from != to) ++kinds.try_emplace(kind, &link, 0).first->second.count;
    }
  }
  std::vector<Row> rows{{"Link", "Ordered pairs"}};
  for (const auto& [kind, total] : kinds)
    rows.push_back({format_connection(*total.example), std::to_string(total.count)});

  std::string components;
  std::vector<int> isolated;
  for (const auto& component :
       find_components(size, [&](int a, int b) { return machine.connection(a, b).nvlinks > 0; })) {
    if (component.size() == 1) isolated.push_back(component[0]);
    if (component.size() > 1) append(components, "{" + format_index_list(component) + "}", " ");
  }
  if (components.empty()) return table(rows);
  return table(rows) + "  NVLink joins " + components +
         (isolated.empty() ? "" : ", and not " + format_index_list(isolated)) + "\n";
}

std::string format_links(const Machine& machine) {
  const int size = count_visible(machine);
  if (size < 2) return "";
  Row names;
  for (int gpu = 0; gpu < size; ++gpu) names.push_back(std::to_string(gpu));
  const auto cell = [&](int from, int to) { return format_connection(machine.connection(from, to)); };
  return "\nLinks\n" + (size > max_detailed_gpus ? format_link_summary(machine, size) : matrix(names, cell)) +
         "  NV#: that many NVLinks. PIX, PXB, PHB, NODE, SYS: the PCIe path, nearest first.\n"
         "  !: no peer access. ?: peer access is not known.\n";
}

std::string format_numa_nodes(const Machine& machine) {
  std::map<int, std::pair<std::vector<int>, std::set<int>>> nodes;
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    const PhysicalDevice& device = machine.gpus[gpu];
    if (!device.numa) continue;
    auto& [gpus, cpus] = nodes[*device.numa];
    gpus.push_back(gpu);
    cpus.insert(device.cpus.begin(), device.cpus.end());
  }
  if (nodes.empty()) return "\nNUMA nodes are not known.\n";
  std::vector<Row> rows{{"Node", "GPUs", "CPUs"}};
  for (const auto& [node, local] : nodes) {
    rows.push_back({std::to_string(node), format_index_list(local.first),
                    format_index_list(std::vector(local.second.begin(), local.second.end()))});
  }
  return "\nNUMA\n" + table(rows);
}

}  // namespace

std::string describe(const Machine& machine) {
  const std::size_t visible = count_visible(machine);
  std::string text = (machine.host.empty() ? "" : escape(machine.host) + ": ") + count_of(visible, "GPU");
  if (visible < machine.gpus.size())
    text += std::format(" and {} hidden from CUDA", machine.gpus.size() - visible);
  if (machine.driver) text += ", driver " + to_string(*machine.driver);
  if (machine.cuda) text += ", CUDA " + to_string(*machine.cuda);
  text += '\n';
  if (machine.gpus.empty()) return text;
  return text + "\n" + format_gpu_table(machine) + format_identities(machine) + format_links(machine) +
         format_numa_nodes(machine);
}

}  // namespace gantry::cli
