#include <gantry/finding.hpp>
#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry {
namespace {

bool is_utf8_lead_byte(char byte) { return (byte & 0xc0) != 0x80; }

/// The display width of the first `character_count` characters of `line` after escaping.
std::size_t get_display_width(std::string_view line, int character_count) {
  const auto end =
      std::ranges::find_if(line, [&](char c) { return is_utf8_lead_byte(c) && character_count-- <= 0; });
  return static_cast<std::size_t>(std::ranges::count_if(escape({line.begin(), end}), is_utf8_lead_byte));
}

std::string colorize(const std::string& text, Severity severity, bool use_color) {
  if (!use_color) return text;
  return std::format("\x1b[1;{}m{}\x1b[0m", severity >= Severity::error ? 31 : 33, text);
}

std::string format_findings(const Findings& findings) {
  std::string text;
  for (const Finding& finding : findings) text += (text.empty() ? "" : "\n") + to_string(finding);
  return text;
}

}  // namespace

Status status_of(const Findings& findings) {
  Severity max_severity = Severity::warning;
  for (const Finding& finding : findings) max_severity = std::max(max_severity, finding.severity);
  constexpr std::array statuses{Status::pass, Status::unknown, Status::fail, Status::invalid};
  return statuses.at(static_cast<std::size_t>(max_severity));
}

std::string to_string(const Finding& finding, bool use_color) {
  const std::string title = std::format("{}[{}]", to_string(finding.severity), escape(finding.code));
  std::string text = colorize(title, finding.severity, use_color) + ": " + escape(finding.message);
  const Location& location = finding.location;
  if (!location.file.empty()) {
    text += "\n  " + escape(location.file);
    if (location.line > 0) text += std::format(":{}", location.line);
    if (location.line > 0 && location.column > 0) text += std::format(":{}", location.column);
  }
  if (location.line > 0 && !location.text.empty()) {
    const std::string number = std::to_string(location.line);
    std::string line = location.text;
    std::ranges::replace(line, '\t', ' ');
    text += std::format("\n  {} | {}", number, escape(line));
    if (location.column > 0) {
      const std::size_t start = get_display_width(line, location.column - 1);
      const std::size_t end =
          std::max(get_display_width(line, location.column - 1 + location.length), start + 1);
      text += std::format("\n  {} | {}{}", std::string(number.size(), ' '), std::string(start, ' '),
                          colorize(std::string(end - start, '^'), finding.severity, use_color));
    }
  }
  if (!finding.hint.empty()) text += "\n  hint: " + escape(finding.hint);
  return text;
}

Rejected::Rejected(Findings findings)
    : std::runtime_error(format_findings(findings)), findings_(std::move(findings)) {}

}  // namespace gantry
