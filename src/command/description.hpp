#pragma once

#include <gantry/detail/command.hpp>

#include <string>

// Text that identifies a command in error messages and traces.
namespace gantry::detail {

/// `file.cpp:12`.
std::string format_source_line(const std::source_location& location);
/// `launch`, `copy`, `fill` or `native`.
const char* get_command_kind(const Command& command);

}  // namespace gantry::detail
