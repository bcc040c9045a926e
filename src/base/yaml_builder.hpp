#pragma once

#include "base/yaml.hpp"

namespace gantry::yaml {

/// `position` holds only a line, a column and a length.
struct ParseError {
  std::string code;
  std::string message;
  std::string hint;
  Node position;
};

/// Parses UTF-8 `text` with `\n` line endings, and appends to `errors`. Empty after an unrecoverable error.
std::optional<Node> build_tree(const std::string& text, const Limits& limits,
                               std::vector<ParseError>& errors);

}  // namespace gantry::yaml
