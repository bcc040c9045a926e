// A libFuzzer target for the config reader. The config suite also runs it, on mutations of the examples.
#include <gantry/config.hpp>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

/// An input is either rejected with findings that have hints, or gives a config that passes `check_config`.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const gantry::Config config = gantry::parse_config({reinterpret_cast<const char*>(data), size});
    if (!gantry::check_config(config).empty()) throw std::logic_error("an accepted config fails its check");
  } catch (const gantry::Rejected& rejected) {
    const auto is_control = [](unsigned char c) { return c < 0x20 && c != '\n'; };
    if (gantry::status_of(rejected.findings()) != gantry::Status::invalid ||
        std::ranges::count(rejected.findings(), "", &gantry::Finding::hint) > 0 ||
        std::ranges::any_of(std::string_view{rejected.what()}, is_control)) {
      throw;
    }
  }
  return 0;
}
