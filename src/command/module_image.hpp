#pragma once

#include <filesystem>
#include <string>

namespace gantry::detail {

/// Throws `Rejected` if `path` cannot be read, or is larger than 2 GiB.
std::string read_module_file(const std::filesystem::path& path);

/// Returns PTX as plain text, and a cubin or fatbin unchanged. Throws for a truncated image: the driver takes
/// no size, and would read out of bounds.
std::string prepare_module_image(std::string_view bytes);

}  // namespace gantry::detail
