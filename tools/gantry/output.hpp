#pragma once

#include "report.hpp"

#include <cstdio>

namespace gantry::cli {

/// Formats one line: the status, the finding that determines it, and whether a tested node was simulated.
std::string format_brief(const Report& report);

bool supports_colour(std::FILE* stream);

/// Replaces the file at `path` with `text` atomically. Returns a finding if that fails.
Findings write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace gantry::cli
