#include "input.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry::cli {
namespace {

/// The length of the ANSI escape sequence at the start of `text`, or 0.
std::size_t get_escape_sequence_length(std::string_view text) {
  // Editors and browsers display the escape character in one of these forms, or remove it.
  for (const std::string_view escape : {"\x1b", "^[", "\u241b", "\ufffd", ""}) {
    if (!text.starts_with(escape) || !text.substr(escape.size()).starts_with('[')) continue;
    const std::size_t last = text.find_first_not_of("0123456789;?", escape.size() + 1);
    if (last == std::string_view::npos || text[last] == '\n') return 0;
    return !escape.empty() || text[last] == 'm' ? last + 1 : 0;
  }
  return 0;
}

std::string strip_terminal_codes(std::string_view text) {
  constexpr std::string_view no_break_space = "\u00a0";
  constexpr std::string_view lead_bytes = "\x1b^[\xe2\xef\xc2";
  std::string stripped;
  while (!text.empty()) {
    const std::size_t plain_length = std::min(text.find_first_of(lead_bytes), text.size());
    stripped += text.substr(0, plain_length);
    text.remove_prefix(plain_length);
    std::size_t skipped = get_escape_sequence_length(text);
    if (text.starts_with(no_break_space)) {
      stripped += ' ';
      skipped = no_break_space.size();
    } else if (skipped == 0 && !text.empty()) {
      stripped += text[0];
      skipped = 1;
    }
    text.remove_prefix(skipped);
  }
  return stripped;
}

}  // namespace

Input::Input(std::string file, std::string_view bytes)
    : file_(std::move(file)), text_(strip_terminal_codes(plain_text(bytes))) {}

void Input::reject(std::string_view part, std::string_view code, std::string message,
                   std::string hint) const {
  constexpr std::size_t max_shown_line_length = 240;
  Location location{.file = file_};
  if (part.data() != nullptr) {
    const std::string_view before = text().substr(0, part.data() - text_.data());
    const std::size_t start = before.rfind('\n') + 1;
    std::string_view rest = text().substr(start);
    const std::string_view line = consume_line(rest);
    location.line = static_cast<int>(std::ranges::count(before, '\n')) + 1;
    location.column = static_cast<int>(before.size() - start) + 1;
    location.length = static_cast<int>(std::min(part.size(), start + line.size() - before.size()));
    if (line.size() <= max_shown_line_length) location.text = line;
    std::ranges::replace(location.text, '\t', ' ');
  }
  throw Rejected({{Severity::invalid,
                   std::format("machine.{}", code),
                   std::move(message),
                   std::move(hint),
                   {},
                   location}});
}

void Input::check_gpu_count(std::string_view part, std::size_t gpus) const {
  if (gpus > max_gpus) {
    reject(part, "too_large", std::format("the machine has more than {} GPUs", max_gpus),
           "Describe one node.");
  }
}

Machine Input::make_blank_machine(std::string_view part, std::size_t gpus) const {
  check_gpu_count(part, gpus);
  return {.gpus = std::vector<PhysicalDevice>(gpus), .connections = std::vector<Connection>(gpus * gpus)};
}

Finding make_lost_gpu_finding(const std::string& name) {
  return {Severity::error, "gpu.lost", name + " did not respond when the machine file was saved",
          "Reboot the node. Look for Xid lines in `dmesg` first."};
}

std::string_view consume_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::optional<int> parse_int_in_range(std::string_view text, int minimum, int maximum) {
  const auto number = parse_integer(text);
  if (number < minimum || number > maximum) return std::nullopt;
  return static_cast<int>(*number);
}

}  // namespace gantry::cli
