#pragma once

#include <gantry/finding.hpp>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The strict YAML parser. It isolates all other files from yaml-cpp and its quirks.
namespace gantry::yaml {

/// A value with aliases expanded and `<<` merged. Scalars are unparsed text.
struct Node {
  enum class Kind { empty, scalar, sequence, map };

  Kind kind = Kind::empty;
  std::string text;  ///< A scalar's text.
  bool quoted = false;
  int line = 0;              ///< 1-based. An empty value has its key's location.
  int column = 0;            ///< 1-based, in bytes.
  int length = 0;            ///< A scalar's bytes in the file, with its quotes.
  std::vector<Node> keys;    ///< A map's keys, in file order: unique scalars.
  std::vector<Node> values;  ///< A map's values, parallel to `keys`, or a sequence's items.
};

struct Limits {
  std::size_t bytes = 0;
  std::size_t depth = 0;
  std::size_t nodes = 0;  ///< Once aliases are expanded.
};

class Document {
 public:
  /// Appends errors to `findings`, with codes prefixed by `subject` (`config`, `machine`): `syntax`,
  /// `encoding`, `empty`, `repeated_key`, `second_document`, `too_large`. After a recoverable error, such as
  /// a duplicate key, `root()` is still set.
  Document(std::string_view text, const std::filesystem::path& path, const Limits& limits,
           std::string_view subject, Findings& findings);

  const std::optional<Node>& root() const { return root_; }
  Location locate(const Node& node) const;

 private:
  std::string_view get_line(int number) const;

  std::string file_;
  std::string text_;
  std::vector<std::size_t> line_starts_;
  std::optional<Node> root_;
};

}  // namespace gantry::yaml
