// A libFuzzer target for every machine reader. The import suite also runs it, on the files that seed it.
#include "tools/gantry/import/read_machine.hpp"

#include <cstdint>
#include <stdexcept>

/// An input is either rejected, or gives a machine that round-trips through a snapshot. `%%` splits it into
/// two files.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  const std::size_t split = text.find("%%");
  std::vector<gantry::cli::MachineText> files{{"first", text.substr(0, split)}};
  if (split != std::string::npos) files.push_back({"second", text.substr(split + 2)});

  gantry::Machine machine;
  try {
    machine = gantry::cli::read_machine_texts(files);
  } catch (const gantry::Rejected& rejected) {
    if (gantry::status_of(rejected.findings()) != gantry::Status::invalid) throw;
    return 0;
  }
  // Saving replaces bytes that are not UTF-8, so texts are compared from the second round on.
  const gantry::Machine saved = gantry::parse_machine(gantry::to_snapshot(machine));
  if (saved.connections != machine.connections ||
      gantry::parse_machine(gantry::to_snapshot(saved)) != saved) {
    throw std::logic_error("a snapshot changed the machine");
  }
  return 0;
}
