#pragma once

#include <pugixml.hpp>

#include <optional>
#include <string>
#include <string_view>

// The values of `nvidia-smi -q -x`. It writes `N/A`, or an error message, for one that it cannot read.
namespace gantry::cli {

/// The text of the element at `path` below `node`, without a `[Deprecated; ...]` remark.
std::string_view get_text(pugi::xml_node node, const char* path);

/// Whether any value below `node`, other than a process's name, contains `text`.
bool contains_text(pugi::xml_node node, std::string_view text);

/// The result of the query that produced a value's text.
enum class QueryStatus { success, unsupported, denied, failed };
/// `success` for any text that is not one of nvidia-smi's messages.
QueryStatus get_query_status(std::string_view text);

std::optional<bool> parse_flag(std::string_view text);
/// An integer from `minimum` to `maximum`, followed by `unit`.
std::optional<int> parse_quantity(std::string_view text, std::string_view unit, int minimum, int maximum);
std::optional<int> parse_link_width(std::string_view text);
/// Free text, such as a model or a version.
std::optional<std::string> parse_name(std::string_view text);

}  // namespace gantry::cli
