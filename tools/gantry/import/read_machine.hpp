#pragma once

#include <gantry/machine.hpp>

#include <filesystem>
#include <string>
#include <vector>

namespace gantry::cli {

/// Merges the files at `paths` into one machine. Each is a snapshot, or contains the output of `nvidia-smi
/// topo -m`, `topo -p2p` or `-q -x`, or an NCCL topology. Throws `Rejected`.
Machine read_machine(const std::vector<std::filesystem::path>& paths);

struct MachineText {
  std::filesystem::path path;  ///< Used only in findings.
  std::string bytes;
};

/// Like `read_machine`, for contents that are already in memory.
Machine read_machine_texts(const std::vector<MachineText>& files);

}  // namespace gantry::cli
