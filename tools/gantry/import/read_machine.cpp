#include "read_machine.hpp"

#include "combine.hpp"
#include "readers.hpp"

#include <gantry/facts.hpp>

#include <algorithm>
#include <format>

namespace gantry::cli {
namespace {

constexpr std::size_t max_outputs = 8;
constexpr std::string_view inforom_warning = "WARNING: infoROM is corrupted at gpu ";
constexpr const char* formats_hint =
    "Give a snapshot, the output of `nvidia-smi topo -m`, `nvidia-smi topo -p2p r` or `nvidia-smi -q -x`, or "
    "an NCCL topology file.";

std::string_view trim_indent(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of(" \t"), line.size()));
}

/// The offset in the XML `line` of the opening tag `name`.
std::optional<std::size_t> find_opening_tag(std::string_view line, std::string_view name) {
  if (!trim_indent(line).starts_with('<')) return std::nullopt;
  const std::size_t at = line.find(name);
  if (at == std::string_view::npos || line.substr(at + name.size(), 1).find_first_not_of(" \t>") == 0)
    return std::nullopt;
  return at;
}

/// Whether `line` belongs to an output whose start is missing.
bool is_orphaned_fragment(std::string_view line) {
  line = trim_indent(line);
  const std::size_t end = line.find_first_not_of("0123456789", 3);
  const bool row = line.starts_with("GPU") && end > 3 && end != std::string_view::npos &&
                   (line[end] == ' ' || line[end] == '\t');
  return row || line.starts_with("</nvidia_smi_log>") || line.starts_with("</system>");
}

/// Parses the tools' outputs in `input`. Skips prompts, legends and other lines between them.
std::vector<Source> read_outputs(const Input& input) {
  std::vector<Source> sources;
  std::string_view rest = input.text();
  std::string_view since_last = rest;
  std::string_view lost_gpu_line;
  while (!rest.empty()) {
    std::string_view after = rest;
    const std::string_view line = consume_line(after);
    if (is_matrix_header(line)) {
      sources.push_back(read_matrix(input, since_last.substr(0, since_last.size() - rest.size()), rest));
    } else if (const auto smi = find_opening_tag(line, "<nvidia_smi_log")) {
      rest.remove_prefix(*smi);
      sources.push_back(read_smi(input, Xml(input, "nvidia_smi_log", rest)));
    } else if (const auto nccl = find_opening_tag(line, "<system")) {
      rest.remove_prefix(*nccl);
      sources.push_back(read_nccl(input, Xml(input, "system", rest)));
    } else {
      if (is_orphaned_fragment(line)) {
        input.reject(line, "cut_off", "the start of this output is missing",
                     "Save all of it, from its first line.");
      }
      if (trim_indent(line).starts_with("Unable to determine the device handle"))
        lost_gpu_line = trim_indent(line);
      rest = after;
      continue;
    }
    since_last = rest;
    if (const Findings found = contradictions(sources.back().machine.gpus); !found.empty()) {
      input.reject({}, "contradiction", found[0].message, found[0].hint);
    }
    if (sources.size() > max_outputs) {
      input.reject(line, "too_large", std::format("the file holds more than {} outputs", max_outputs),
                   "Keep one of each kind.");
    }
  }
  if (!lost_gpu_line.empty() && !sources.empty()) {
    sources[0].machine.findings.push_back(
        make_lost_gpu_finding(std::format("a GPU for which nvidia-smi reports {}", quote(lost_gpu_line))));
  }
  return sources;
}

/// Rejects input that is recognizably not a snapshot, with a specific error instead of a YAML syntax error.
void reject_unsupported_output(const Input& input) {
  for (std::string_view rest = input.text(); !rest.empty();) {
    const std::string_view line = trim_indent(consume_line(rest));
    for (const char* failure : {"NVIDIA-SMI has failed", "Failed to initialize NVML", "No devices were found",
                                "Unable to determine the device handle"}) {
      if (!line.starts_with(failure)) continue;
      input.reject(line, "no_gpus", "nvidia-smi failed when this file was saved",
                   "Run `gantry discover` on the node to see why.");
    }
    if (line.starts_with("| NVIDIA-SMI") || line.starts_with("==============NVSMI LOG") ||
        line.starts_with("GPU 0: ") || (line.starts_with('<') && !line.starts_with("<<"))) {
      input.reject(line, "unrecognized", "this is not an output that Gantry reads, or it is truncated",
                   formats_hint);
    }
  }
}

/// Appends the GPUs that nvidia-smi's infoROM warnings name. It prints those outside its XML.
void find_corrupt_inforoms(const Input& input, std::vector<PciAddress>& addresses) {
  for (std::string_view rest = input.text(); !rest.empty();) {
    const std::string_view line = trim_indent(consume_line(rest));
    if (!line.starts_with(inforom_warning)) continue;
    const auto address = parse_pci_address(line.substr(inforom_warning.size()));
    if (!address) {
      input.reject(line, "cut_off", "this infoROM warning has no valid PCI address",
                   "Save all of the output, as nvidia-smi printed it.");
    }
    if (std::ranges::count(addresses, *address) == 0) addresses.push_back(*address);
    input.check_gpu_count(line, addresses.size());
  }
}

void record_corrupt_inforom(const PciAddress& address, Machine& machine) {
  const auto gpu = std::ranges::find(machine.gpus, address, &PhysicalDevice::pci);
  if (gpu != machine.gpus.end()) {
    gpu->health.inforom_corrupt = true;
    return;
  }
  machine.findings.push_back(
      {Severity::warning, "health.inforom",
       std::format("the GPU at {} has a corrupt infoROM", to_string(address)),
       "Update its firmware and reboot. If the infoROM stays corrupt, replace the GPU."});
}

/// Empty for a file that holds only infoROM warnings.
std::vector<Source> read_sources(const MachineText& file, std::vector<PciAddress>& corrupt_inforoms) {
  if (file.bytes.size() <= max_machine_bytes) {  // Otherwise the snapshot reader rejects it.
    const Input input(file.path.string(), file.bytes);
    find_corrupt_inforoms(input, corrupt_inforoms);
    if (auto sources = read_outputs(input); !sources.empty()) return sources;
    reject_unsupported_output(input);
    if (input.text().starts_with(inforom_warning)) return {};
  }
  try {
    return {{Source::Kind::snapshot, file.path.string(), parse_machine(file.bytes, file.path)}};
  } catch (const Rejected& rejected) {
    Findings findings = rejected.findings();
    for (Finding& finding : findings) {
      if (finding.code == "machine.unrecognized") finding.hint = formats_hint;
    }
    throw Rejected(std::move(findings));
  }
}

/// Reads every file before it throws, so that one run reports the errors of all files.
template <class File>
Machine read_all(const std::vector<File>& files, const auto& load) {
  std::vector<Source> sources;
  std::vector<PciAddress> corrupt_inforoms;
  Findings errors;
  for (const File& file : files) {
    try {
      std::ranges::move(read_sources(load(file), corrupt_inforoms), std::back_inserter(sources));
    } catch (const Rejected& rejected) {
      errors.insert(errors.end(), rejected.findings().begin(), rejected.findings().end());
    }
  }
  if (sources.empty() && errors.empty())
    errors.push_back(
        {Severity::invalid, "machine.unreadable", "no machine file describes a GPU", formats_hint});
  if (!errors.empty()) throw Rejected(std::move(errors));
  Machine machine = combine(std::move(sources));
  for (const PciAddress& address : corrupt_inforoms) record_corrupt_inforom(address, machine);
  return machine;
}

}  // namespace

Machine read_machine(const std::vector<std::filesystem::path>& paths) {
  return read_all(paths, [](const auto& path) {
    return MachineText{path, read_file(path, max_machine_bytes, "machine")};
  });
}

Machine read_machine_texts(const std::vector<MachineText>& files) { return read_all(files, std::identity{}); }

}  // namespace gantry::cli
