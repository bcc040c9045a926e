#include "smi_values.hpp"

#include "input.hpp"

#include <algorithm>

namespace gantry::cli {

std::string_view get_text(pugi::xml_node node, const char* path) {
  const std::string_view text = node.first_element_by_path(path).child_value();
  return text.substr(0, text.find(" [Deprecated"));
}

bool contains_text(pugi::xml_node node, std::string_view text) {
  const auto matches = [&](pugi::xml_node each) {
    return std::string_view(each.parent().name()) != "process_name" && contains(each.value(), text);
  };
  return !node.find_node(matches).empty();
}

QueryStatus get_query_status(std::string_view text) {
  const auto contains_any = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
  };
  // The last two fail the node under their own findings.
  if (text.empty() || contains_any({"N/A", "Not Supported", "eprecated", "Function Not Found", "GPU is lost",
                                    "GPU requires reset"}))
    return QueryStatus::unsupported;
  if (contains(text, "Insufficient Permissions")) return QueryStatus::denied;
  return contains_any({"Error", "ERR!", "Timeout", "Invalid Argument", "Uninitialized"})
             ? QueryStatus::failed
             : QueryStatus::success;
}

std::optional<bool> parse_flag(std::string_view text) {
  if (text == "Yes" || text == "Enabled" || text == "Active" || text == "True") return true;
  if (text == "No" || text == "Disabled" || text == "Not Active" || text == "False") return false;
  return std::nullopt;
}

std::optional<int> parse_quantity(std::string_view text, std::string_view unit, int minimum, int maximum) {
  if (!text.ends_with(unit)) return std::nullopt;
  return parse_int_in_range(text.substr(0, text.size() - unit.size()), minimum, maximum);
}

std::optional<int> parse_link_width(std::string_view text) { return parse_quantity(text, "x", 1, 64); }

std::optional<std::string> parse_name(std::string_view text) {
  constexpr std::size_t max_length = 96;  // As in NVML.
  if (get_query_status(text) != QueryStatus::success) return std::nullopt;
  return std::string(text.substr(0, max_length));
}

}  // namespace gantry::cli
