#include "command/description.hpp"

#include <array>
#include <format>

namespace gantry::detail {

std::string format_source_line(const std::source_location& location) {
  return std::format("{}:{}", location.file_name(), location.line());
}

const char* get_command_kind(const Command& command) {
  return std::array{"launch", "copy", "fill", "native"}.at(command.operation.index());
}

}  // namespace gantry::detail
