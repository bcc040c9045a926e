#include "base/yaml_builder.hpp"

#include <gantry/text.hpp>

#include <boost/locale/utf.hpp>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>  // Or clang-tidy takes its forward declaration for a slip for our `Node`.
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <format>
#include <map>
#include <set>
#include <sstream>
#include <utility>

namespace gantry::yaml {
namespace {

using Kind = Node::Kind;

Node make_node_at(const YAML::Mark& mark, Kind kind = Kind::empty) {
  return {.kind = kind, .line = mark.line + 1, .column = mark.column + 1};
}

Node make_node_at(const Node& node) {
  return {.line = node.line, .column = node.column, .length = node.length};
}

bool is_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (auto next = text.begin(); next != text.end();) {
    const utf::code_point c = utf::utf_traits<char>::decode(next, text.end());
    if (c == utf::illegal || c == utf::incomplete) return false;
  }
  return true;
}

/// The length of the quoted scalar that `text` starts with, if it is ever closed.
std::optional<std::size_t> get_quoted_length(std::string_view text) {
  const char delimiter = text.front();
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (delimiter == '"' ? text[i] == '\\' : text.substr(i, 2) == "''") {
      ++i;
    } else if (text[i] == delimiter) {
      return i + 1;
    }
  }
  return std::nullopt;
}

/// Builds the tree from yaml-cpp's events, which unlike its nodes expose duplicate keys and aliases. Throws
/// `ParseError` on an unrecoverable error.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view text, const Limits& limits, std::vector<ParseError>& errors)
      : text_(text), limits_(limits), errors_(errors) {}

  std::optional<Node> root;

  void OnDocumentStart(const YAML::Mark& mark) override {
    // For a token that it cannot parse, such as a lone `,`, yaml-cpp 0.8 emits empty documents indefinitely.
    if (document_start_ && document_start_->pos == mark.pos) reject_document();
    document_start_ = mark;
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (stack_.empty())
      return add_to_total({}, make_node_at(mark));  // An empty document only counts against the node limit.
    begin_node(make_node_at(mark), "", anchor);
    end_node();
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = make_node_at(mark, Kind::scalar);
    node.text = value;
    node.quoted = tag == "!";
    std::string_view source = text_.substr(std::min(static_cast<std::size_t>(mark.pos), text_.size()));
    if (anchor != YAML::NullAnchor) {
      const std::size_t start = source.find_first_not_of(" \t", source.find_first_of(" \t\n"));
      if (start != std::string_view::npos && source[start] != '\n') {
        source.remove_prefix(start);
        node.column += static_cast<int>(start);
      }
    }
    // A block scalar's trailing newlines are layout, not part of the value.
    if (source.starts_with('>') || source.starts_with('|')) node.text.erase(value.find_last_not_of('\n') + 1);
    const bool in_quotes = source.starts_with('"') || source.starts_with('\'');
    const auto length = in_quotes ? get_quoted_length(source) : value.size();
    if (!length)
      throw ParseError{"syntax", "this quote is never closed", "Close it on the same line.",
                       make_node_at(node)};
    node.length = static_cast<int>(*length);
    if (!is_utf8(value)) add_error("encoding", "this text is not UTF-8", "Save the file as UTF-8.", node);
    if (!node.quoted && (value.starts_with("\u201c") || value.starts_with("\u2018"))) {
      add_error("encoding", "YAML does not take typographic quotes as quotes", "Type plain quotes instead.",
                node);
    }
    begin_node(std::move(node), tag, anchor);
    end_node();
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw ParseError{"syntax", "this alias is inside its own anchor", "Move it out of the anchor.",
                       make_node_at(mark)};
    }
    add_to_total(found->second.size, make_node_at(mark));
    attach(found->second);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    begin_node(make_node_at(mark, Kind::sequence), tag, anchor);
  }
  void OnSequenceEnd() override { end_node(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    begin_node(make_node_at(mark, Kind::map), tag, anchor);
  }
  void OnMapEnd() override {
    finalize_map(stack_.back().node);
    end_node();
  }

 private:
  struct Size {
    std::size_t nodes = 1;
    std::size_t bytes = 0;
    std::size_t depth = 0;
  };

  struct Tree {
    Node node;
    Size size;
    YAML::anchor_t anchor = YAML::NullAnchor;
  };

  void add_error(std::string code, std::string message, std::string hint, const Node& position) {
    errors_.push_back({std::move(code), std::move(message), std::move(hint), make_node_at(position)});
  }

  [[noreturn]] void reject_document() const {
    throw ParseError{"second_document", "something follows the end of the document",
                     "Keep one document in a file: remove this, or join it to the rest.",
                     make_node_at(*document_start_)};
  }

  /// Checks a subtree against `limits_` before it is built or copied.
  void add_to_total(const Size& size, const Node& position) {
    const auto throw_too_large = [&](const std::string& limit) {
      throw ParseError{"too_large", "the file has more than " + limit,
                       "Make it smaller. An alias counts at its expanded size.", make_node_at(position)};
    };
    total_.nodes += size.nodes;
    total_.bytes += size.bytes;
    if (stack_.size() + size.depth > limits_.depth) throw_too_large(std::format("{} levels", limits_.depth));
    if (total_.nodes > limits_.nodes) throw_too_large(std::format("{} keys and values", limits_.nodes));
    if (total_.bytes > 4 * limits_.bytes) throw_too_large(format_bytes(4 * limits_.bytes) + " of text");
  }

  void begin_node(Node node, const std::string& tag, YAML::anchor_t anchor) {
    if (root) reject_document();
    if (!tag.empty() && tag != "?" && tag != "!") {
      add_error("syntax", std::format("the tag {} is not supported", quote(tag)), "Remove the tag.", node);
    }
    const bool is_container = node.kind == Kind::map || node.kind == Kind::sequence;
    const Size size{.bytes = node.text.size(), .depth = is_container ? 1U : 0U};
    add_to_total(size, node);
    stack_.push_back({std::move(node), size, anchor});
  }

  void end_node() {
    Tree tree = std::move(stack_.back());
    stack_.pop_back();
    if (tree.anchor != YAML::NullAnchor) anchors_[tree.anchor] = tree;
    attach(std::move(tree));
  }

  void attach(Tree tree) {
    if (stack_.empty()) {
      root = std::move(tree.node);
      return;
    }
    auto& [parent, size, anchor] = stack_.back();
    size = {size.nodes + tree.size.nodes, size.bytes + tree.size.bytes,
            std::max(size.depth, tree.size.depth + 1)};
    if (parent.kind == Kind::map && parent.keys.size() == parent.values.size()) {
      parent.keys.push_back(std::move(tree.node));
    } else if (tree.node.kind == Kind::empty) {  // yaml-cpp locates it at the next token.
      parent.values.push_back(make_node_at(parent.kind == Kind::map ? parent.keys.back() : parent));
    } else {
      parent.values.push_back(std::move(tree.node));
    }
  }

  /// Removes a map's duplicate and non-scalar keys, and merges its `<<` entries.
  void finalize_map(Node& map) {
    std::vector<Node> keys = std::exchange(map.keys, {});
    std::vector<Node> values = std::exchange(map.values, {});
    std::set<std::string> seen_keys;
    for (const Node& key : keys) seen_keys.insert(key.text);
    std::map<std::string, int> first_lines;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Node& key = keys[i];
      if (key.kind != Kind::scalar) {
        add_error("syntax", "a key must be a word",
                  "Name the key. Put `null` or `~` in quotes to use it as one.", key);
      } else if (const auto [first, is_new] = first_lines.emplace(key.text, key.line); !is_new) {
        add_error("repeated_key",
                  std::format("{} is given twice, first on line {}", quote(key.text), first->second),
                  "Keep one of them.", key);
      } else if (key.text != "<<" || key.quoted) {
        map.keys.push_back(std::move(key));
        map.values.push_back(std::move(values[i]));
      } else if (values[i].kind == Kind::sequence) {
        for (Node& source : values[i].values) merge(source, map, seen_keys, key);
      } else {
        merge(values[i], map, seen_keys, key);
      }
    }
  }

  void merge(Node& source, Node& map, std::set<std::string>& seen_keys, const Node& key) {
    if (source.kind != Kind::map) {
      add_error("syntax", "`<<` can merge only maps", "Write `<<: *name`, where `&name` marks a map.", key);
    }
    for (std::size_t i = 0; i < source.keys.size(); ++i) {
      if (!seen_keys.insert(source.keys[i].text).second) continue;
      map.keys.push_back(std::move(source.keys[i]));
      map.values.push_back(std::move(source.values[i]));
    }
  }

  std::string_view text_;
  Limits limits_;
  std::vector<ParseError>& errors_;
  std::optional<YAML::Mark> document_start_;
  std::vector<Tree> stack_;
  std::map<YAML::anchor_t, Tree> anchors_;
  Size total_{.nodes = 0};
};

/// YAML allows tabs in blank lines and before comments, where yaml-cpp takes them for indentation. Each
/// becomes one space, so positions do not change.
std::string replace_insignificant_tabs(std::string text) {
  for (auto line = text.begin(); line != text.end();) {
    const auto content = std::find_if(line, text.end(), [](char c) { return c != ' ' && c != '\t'; });
    if (content == text.end() || *content == '\n' || *content == '#') std::fill(line, content, ' ');
    line = std::find(content, text.end(), '\n');
    if (line != text.end()) ++line;
  }
  return text;
}

}  // namespace

std::optional<Node> build_tree(const std::string& text, const Limits& limits,
                               std::vector<ParseError>& errors) {
  TreeBuilder builder{text, limits, errors};
  std::istringstream stream{replace_insignificant_tabs(text)};
  try {
    YAML::Parser parser{stream};
    while (parser.HandleNextDocument(builder)) continue;
    return std::move(builder.root);
  } catch (ParseError& parse_error) {
    errors.push_back(std::move(parse_error));
  } catch (const YAML::Exception& error) {
    errors.push_back(
        {"syntax", "this is not valid YAML: " + error.msg.substr(0, 200), "", make_node_at(error.mark)});
  }
  return std::move(builder.root);
}

}  // namespace gantry::yaml
