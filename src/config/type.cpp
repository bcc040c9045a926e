#include "config/type.hpp"

namespace gantry {

Location Places::at(std::string_view key) const {
  for (;;) {
    if (const auto found = by_key.find(key); found != by_key.end()) return found->second;
    if (key.empty()) return {};
    const std::size_t dot = key.rfind('.');
    key = key.substr(0, dot == std::string_view::npos ? 0 : dot);
  }
}

namespace config {
namespace {

using Kind = yaml::Node::Kind;

std::string join_path(const std::string& path, std::string_view key) {
  constexpr std::size_t max_key_length = 100;
  return path + (path.empty() ? "" : ".") + std::string{key.substr(0, max_key_length)};
}

std::string format_subject(const std::string& path) { return path.empty() ? "this" : quote(path); }

void add_finding(Findings& findings, std::string_view code, std::string message, std::string hint,
                 Location location) {
  findings.push_back({.severity = Severity::invalid,
                      .code = "config." + std::string{code},
                      .message = std::move(message),
                      .hint = std::move(hint),
                      .location = std::move(location)});
}

}  // namespace

Reporter Reporter::operator/(std::string_view key) const {
  return {findings, places, section, join_path(path, key)};
}

void Reporter::reject(std::string_view code, const std::string& problem, const std::string& hint) const {
  const Location location = places.at(path);
  const std::string in_section = section.empty() || location.line > 0 ? "" : " of " + section;
  add_finding(findings, code, (path.empty() ? section : quote(path) + in_section) + " " + problem, hint,
              location);
}

Source Source::get_child(std::size_t index) const {
  const bool in_map = node.kind == Kind::map;
  const yaml::Node& value = node.values[index];
  Source source{document, value, findings, places,
                join_path(path, in_map ? node.keys[index].text : std::to_string(index))};
  // A map or list may start on a later line, so its key is the more useful location.
  places.by_key[source.path] =
      document.locate(in_map && value.kind != Kind::scalar ? node.keys[index] : value);
  return source;
}

Source Source::get_section(std::size_t index, Places& section_places) const {
  section_places.by_key[""] = document.locate(node.kind == Kind::map ? node.keys[index] : node.values[index]);
  return {document, node.values[index], findings, section_places, ""};
}

bool Source::expect_kind(Kind kind, std::string_view expected) const {
  if (node.kind == kind || (kind == Kind::map && node.kind == Kind::empty)) return true;
  const std::array<std::string, 4> found{"empty", quote(node.text), "a list", "a map"};
  add_finding(
      findings, "bad_value",
      std::format("{} cannot be {}", format_subject(path), found.at(static_cast<std::size_t>(node.kind))),
      std::format("Write {}.{}", expected,
                  kind == Kind::map && node.text.find(':') != std::string::npos
                      ? " A colon needs a space after it."
                      : ""),
      node.kind == Kind::scalar || path.empty() ? document.locate(node) : places.at(path));
  return false;
}

void Source::reject(const std::string& hint) const {
  add_finding(findings, "bad_value", std::format("{} cannot be {}", format_subject(path), quote(node.text)),
              hint, document.locate(node));
}

void Source::reject_key(std::size_t index, const std::string& hint) const {
  const yaml::Node& key = node.keys[index];
  add_finding(findings, "unknown_key",
              std::format("unknown key {}{}", quote(key.text), path.empty() ? "" : " in " + quote(path)),
              hint, document.locate(key));
}

void Source::clear_locations() const {
  places.by_key.erase(places.by_key.lower_bound(path + "."), places.by_key.lower_bound(path + "/"));
}

}  // namespace config
}  // namespace gantry
