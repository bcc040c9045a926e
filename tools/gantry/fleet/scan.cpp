#include "scan.hpp"

#include "pieces.hpp"

#include <gantry/text.hpp>

#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/parser.hpp>

#include <algorithm>
#include <format>
#include <map>
#include <unordered_map>

namespace gantry::cli::fleet {
namespace {

namespace json = boost::json;
constexpr std::size_t npos = std::string_view::npos;

/// The prefixes that `srun --label`, pdsh and similar tools add to each line.
class Labels {
 public:
  /// Removes the label from `line` and returns its number, or 0. A prefix is a label only once it has
  /// preceded a report.
  int strip(std::string_view& line) {
    constexpr std::size_t max_label_length = 256;
    const std::size_t colon = line.substr(0, max_label_length).find(": ");
    const std::string_view label = line.substr(0, colon);
    if (colon == npos || label.find_first_of("{\"") != npos) return 0;
    const std::string_view rest = line.substr(colon + 2);
    if (rest == "{" || rest.starts_with("{\"")) numbers_.try_emplace(label, numbers_.size() + 1);
    const auto found = numbers_.find(label);
    if (found == numbers_.end()) return 0;
    line = rest;
    return found->second;
  }

 private:
  std::unordered_map<std::string_view, int> numbers_;
};

std::vector<Piece> split_into_pieces(std::string_view file, std::string_view text) {
  constexpr int max_lines = 20'000'000;
  if (std::ranges::count(text, '\n') > max_lines) {
    throw Rejected({{Severity::invalid, "fleet.too_large",
                     std::format("{} has more than {} lines", quote(file), max_lines),
                     "Check that this is the right file."}});
  }
  std::vector<Piece> pieces;
  Labels labels;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const int source = labels.strip(line);
    for (std::size_t offset = 0; offset < line.size(); offset += piece_bytes)
      pieces.push_back({line.substr(offset, piece_bytes), number, source});
  }
  return pieces;
}

/// The concatenated lines of one label. Newlines are removed: JSON does not need them, and srun inserts some.
struct JoinedLines {
  struct Line {
    std::size_t start = 0;
    int number = 0;
  };
  std::string text;
  std::vector<Line> lines;

  std::vector<Line>::const_iterator find_line(std::size_t offset) const {
    return std::prev(std::ranges::upper_bound(lines, offset, {}, &Line::start));
  }
};

std::map<int, JoinedLines> join_by_label(const std::vector<Piece>& pieces) {
  std::map<int, std::size_t> sizes;
  for (const Piece& piece : pieces) sizes[piece.source] += piece.text.size();
  std::map<int, JoinedLines> by_label;
  for (const auto& [source, size] : sizes) by_label[source].text.reserve(size);
  for (const Piece& piece : pieces) {
    auto& [text, lines] = by_label[piece.source];
    if (lines.empty() || lines.back().number != piece.line) lines.push_back({text.size(), piece.line});
    text += piece.text;
  }
  return by_label;
}

class Scanner {
 public:
  Scanner(std::string_view file, Collected& collected) : file_(file), collected_(collected) {}

  /// Tries every opening brace, since a report may begin in the middle of a truncated one.
  void scan(const JoinedLines& joined) {
    const std::string_view text = joined.text;
    std::size_t consumed = 0;
    for (std::size_t offset = text.find('{'); offset != npos;
         offset = text.find('{', std::max(offset + 1, consumed))) {
      const std::size_t length = parse_report(text.substr(offset), joined.find_line(offset)->number);
      if (length == 0) continue;
      // A prefix on the report's line, such as a timestamp, is ignored unless it contains JSON.
      const std::size_t prefix_start = std::max(consumed, joined.find_line(offset)->start);
      record_unparsed(joined, consumed,
                      text.substr(prefix_start, offset - prefix_start).find_first_of("{}\"") == npos
                          ? prefix_start
                          : offset);
      consumed = offset + length;
    }
    record_unparsed(joined, consumed, text.size());
  }

 private:
  /// Parses the report at the start of `text`, and returns its length, or 0.
  std::size_t parse_report(std::string_view text, int line) {
    json::monotonic_resource memory{scratch_.data(), scratch_.size()};
    boost::system::error_code error;
    parser_.reset(&memory);
    const std::size_t length = parser_.write_some(text, error);
    const json::value value = error ? json::value{} : parser_.release();
    parser_.reset();
    const json::object* object = value.if_object();
    if (!object || !object->contains("version") || !object->contains("status")) return 0;
    try {
      NodeReport report = decode_report(*object);
      // The report of a rejected command line has no command.
      if (report.command == "check" || report.command == "validate" || report.command.empty()) {
        collected_.reports.push_back(std::move(report));
      } else {
        collected_.non_reports.add(file_, line, "a report of gantry " + report.command);
      }
    } catch (const std::exception&) {
      record_malformed(text.substr(0, length), line);
    }
    return length;
  }

  void record_unparsed(const JoinedLines& joined, std::size_t start, std::size_t end) {
    for (auto line = joined.find_line(start); start < end; ++line) {
      const std::size_t stop = std::min(end, line + 1 == joined.lines.end() ? npos : line[1].start);
      const std::string_view text = std::string_view{joined.text}.substr(start, stop - start);
      start = stop;
      const std::size_t first = text.find_first_not_of(" \t[],\xef\xbb\xbf");  // Arrays and byte order marks
      if (first == npos) continue;
      boost::system::error_code parse_error;
      if (text[first] == '{' || text.find("\":") != npos) json::parse(text, parse_error);
      parse_error ? record_malformed(text, line->number)
                  : collected_.non_reports.add(file_, line->number, text);
    }
  }

  void record_malformed(std::string_view text, int line) {
    collected_.malformed.add(file_, line, text);
    constexpr std::string_view key = R"("host":)";
    for (std::size_t offset = text.find(key); offset != npos; offset = text.find(key, offset + 1)) {
      const std::size_t open = text.find_first_not_of(' ', offset + key.size());
      if (open == npos || text[open] != '"') continue;
      const std::size_t close = text.find_first_of("\"\\{", open + 1);
      if (close != npos && close > open + 1 && text[close] == '"')
        collected_.malformed_hosts.push_back(escape(text.substr(open + 1, close - open - 1)));
    }
  }

  std::string_view file_;
  Collected& collected_;
  json::parser parser_;
  std::vector<unsigned char> scratch_ = std::vector<unsigned char>(std::size_t{1} << 16);
};

}  // namespace

void UnparsedLines::add(std::string_view file, int line, std::string_view text) {
  constexpr std::size_t max_examples = 5;
  if (++count > max_examples) return;
  const std::string location = escape(file) + (line > 0 ? std::format(":{}", line) : "");
  examples.push_back(location + (text.empty() ? " is empty" : ": " + quote(text)));
}

void scan_reports(std::string_view file, std::string_view text, Collected& collected) {
  if (text.find_first_not_of(" \t\n") == npos) return collected.non_reports.add(file, 0, "");
  Scanner scanner{file, collected};
  std::vector<Piece> pieces = split_into_pieces(file, text);
  join_pieces(pieces,
              [&](std::string_view object, int line) { scanner.scan({std::string{object}, {{0, line}}}); });
  for (const auto& [source, joined] : join_by_label(pieces)) scanner.scan(joined);
}

}  // namespace gantry::cli::fleet
