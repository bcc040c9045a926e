#include "base/yaml.hpp"

#include "base/yaml_builder.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>
#include <utility>

namespace gantry::yaml {
namespace {

constexpr std::size_t max_errors = 100;
constexpr std::size_t max_source_line_length = 240;

int count_characters(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
}

/// Rejects input that yaml-cpp would parse incorrectly or too slowly.
std::optional<ParseError> prevalidate(std::string_view text, const Limits& limits) {
  if (text.find_first_of(std::string_view{"\0\x04", 2}) != std::string_view::npos) {
    return ParseError{"encoding", "the file is not text",
                      "Check that this is the right file, and save it as UTF-8."};
  }
  // yaml-cpp scans a whole flow collection before it emits the first event.
  if (std::cmp_greater(std::ranges::count_if(text, [](char c) { return c == '[' || c == '{' || c == ','; }),
                       2 * limits.nodes)) {
    return ParseError{"too_large", std::format("the file has more than {} keys and values", limits.nodes),
                      "Make it smaller."};
  }
  return std::nullopt;
}

/// The offset of a no-break space where YAML requires a space: in the indentation or after the key.
std::size_t find_no_break_space(std::string_view line) {
  const std::size_t after_key = line.find_first_of(":#\"'");
  const bool has_key = after_key != std::string_view::npos && line[after_key] == ':';
  for (const std::size_t at :
       {line.find_first_not_of(" \t-"), has_key ? after_key + 1 : std::string_view::npos}) {
    if (at != std::string_view::npos && line.substr(at).starts_with("\u00a0")) return at;
  }
  return std::string_view::npos;
}

/// The likely cause of a syntax error in `line`, which yaml-cpp's message rarely names.
std::string get_syntax_hint(std::string_view line) {
  if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos) {
    return "Indent with spaces: YAML does not allow tabs there.";
  }
  if (line.starts_with("```")) return "Remove the Markdown fence around the file.";
  if (line.find('*') != std::string_view::npos) {
    return "Put a value that starts with `*` in quotes. An alias needs its `&anchor` above it.";
  }
  return "Check the indentation, the space after each colon, and that quotes and brackets up to here are "
         "closed.";
}

}  // namespace

Document::Document(std::string_view text, const std::filesystem::path& path, const Limits& limits,
                   std::string_view subject, Findings& findings)
    : file_(path.string()) {
  std::vector<ParseError> errors;
  if (text.size() > limits.bytes) {
    errors.push_back({"too_large", "the file is larger than " + format_bytes(limits.bytes),
                      "Check that this is the right file."});
  } else {
    text_ = plain_text(text);
    if (auto parse_error = prevalidate(text_, limits)) errors.push_back(std::move(*parse_error));
  }
  if (errors.empty()) {
    if (!text_.ends_with('\n')) text_ += '\n';
    for (std::size_t start = 0; start < text_.size(); start = text_.find('\n', start) + 1) {
      line_starts_.push_back(start);
      const std::size_t offset =
          find_no_break_space(std::string_view{text_}.substr(start, text_.find('\n', start) - start));
      if (errors.empty() && offset != std::string_view::npos) {
        errors.push_back(
            {"encoding",
             "this is a no-break space, as text copied from a web page has",
             "Replace them with plain spaces, in the whole file.",
             {.line = static_cast<int>(line_starts_.size()), .column = static_cast<int>(offset + 1)}});
      }
    }
  }
  if (errors.empty()) root_ = build_tree(text_, limits, errors);
  if (!root_ && errors.empty()) {
    errors.push_back(
        {"empty", "the file has no content", "Check that this is the right file, and that it was saved."});
  }

  errors.resize(std::min(errors.size(), max_errors));
  for (ParseError& parse_error : errors) {
    parse_error.position.line = std::min(parse_error.position.line, static_cast<int>(line_starts_.size()));
    findings.push_back({.severity = Severity::invalid,
                        .code = std::format("{}.{}", subject, parse_error.code),
                        .message = parse_error.message,
                        .hint = parse_error.hint.empty()
                                    ? get_syntax_hint(get_line(parse_error.position.line))
                                    : parse_error.hint,
                        .location = locate(parse_error.position)});
  }
}

std::string_view Document::get_line(int number) const {
  const auto index = static_cast<std::size_t>(number) - 1;
  if (index >= line_starts_.size()) return {};
  const std::size_t end = index + 1 < line_starts_.size() ? line_starts_[index + 1] : text_.size();
  return std::string_view{text_}.substr(line_starts_[index], end - 1 - line_starts_[index]);
}

Location Document::locate(const Node& node) const {
  Location location{.file = file_, .line = node.line, .column = node.column, .length = node.length};
  const std::string_view text = get_line(node.line);
  // Each `Location` copies its line. The limit keeps memory linear for a file of one long line.
  if (text.empty() || text.size() > max_source_line_length) return location;
  const std::size_t start = std::min(static_cast<std::size_t>(node.column - 1), text.size());
  location.text = text;
  location.column = count_characters(text.substr(0, start)) + 1;
  location.length = count_characters(text.substr(start, static_cast<std::size_t>(node.length)));
  return location;
}

}  // namespace gantry::yaml
