#include "base/yaml.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace gantry;
using namespace std::string_literals;

namespace {

std::string format_tree(const yaml::Node& node) {
  if (node.values.empty()) return node.text;
  std::string text;
  for (std::size_t i = 0; i < node.values.size(); ++i) {
    text += (i == 0 ? "(" : " ") + (node.keys.empty() ? "" : node.keys[i].text + "=") +
            format_tree(node.values[i]);
  }
  return text + ")";
}

/// The tree, or the first finding's code and line.
std::string parse_and_format(const std::string& text) {
  Findings findings;
  const yaml::Document document{text, "t.yaml", {.bytes = 1000, .depth = 4, .nodes = 60}, "t", findings};
  if (findings.empty()) return format_tree(*document.root());
  return findings[0].code + ":" + std::to_string(findings[0].location.line);
}

}  // namespace

TEST_CASE("YAML is read strictly") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a: 010\nb: [no, 0000:65:00.0]", "(a=010 b=(no 0000:65:00.0))"},
      {"\xef\xbb\xbf---\r\na: 'it''s'\r\n...\r\n", "(a=it's)"},
      {"\xff\xfe"
       "a\0:\0 \0b\0\r\0\n\0"s,
       "(a=b)"},
      {"a: 1\rb: 2 # caf\xe9", "(a=1 b=2)"},
      {"a: &x {p: 1, q: 2}\nb: {<<: *x, p: 3}", "(a=(p=1 q=2) b=(q=2 p=3))"},
      {"<<: [{p: 1}, {p: 2, q: 2}]", "(p=1 q=2)"},
      {"<<: 1", "t.syntax:1"},
      {"a: 1\na: 2", "t.repeated_key:2"},
      {"a: &a [*a]", "t.syntax:1"},
      {"a: \"x\nb: 1\n", "t.syntax:1"},
      {"a: &k 'x\nb: 1\n", "t.syntax:1"},
      {"a:\n\tb: 1", "t.syntax:2"},
      {"a: !include x", "t.syntax:1"},
      {"[a]: 1", "t.syntax:1"},
      {"a: 1\n---\nb: 2", "t.second_document:2"},
      {"a: 1\n---\n---\nb: 2", "t.second_document:3"},
      {"a: 1\n---\n# comment\n...\n---\n", "(a=1)"},
      {"---\n---\na: 1\na: 2", "t.repeated_key:4"},
      {"---\n---\n", "t.empty:0"},
      {"a:\n  b: 1\n\t\n \t# comment\n\t# comment\n  c: 2\n\t", "(a=(b=1 c=2))"},
      {"a: >\n  x\n  y\nb: |+\n  z\n\nc: &k |\n  w\nd: \"v\\n\"", "(a=x y b=z c=w d=v\n)"},
      {"{a: 1}\njunk", "t.second_document:2"},
      {",", "t.second_document:1"},
      {"# nothing", "t.empty:0"},
      {"a: caf\xe9", "t.encoding:1"},
      {"a: “b”", "t.encoding:1"},
      {"a:\n\u00a0\u00a0b: 1", "t.encoding:2"},
      {"a:\u00a0b", "t.encoding:1"},
      {"a: 1\0"s, "t.encoding:0"},
      {"[[[[a]]]]", "((((a))))"},
      {"[[[[[a]]]]]", "t.too_large:1"},
      {"a: &a [[[x]]]\nb: [*a]", "t.too_large:2"},
      {"a: &a [1,1,1,1]\nb: &b [*a,*a,*a,*a]\nc: [*b,*b,*b,*b]", "t.too_large:3"},
      {"a: &a " + std::string(900, 'x') + "\nb: [*a,*a,*a,*a]", "t.too_large:2"},
      {std::string(1001, '#'), "t.too_large:0"},
  };
  for (const auto& [text, expected] : cases) {
    CAPTURE(text);
    CHECK(parse_and_format(text) == expected);
  }
}

TEST_CASE("columns count characters, and an empty value has its key's location") {
  Findings findings;
  const yaml::Document document{"é: \"x\"\nb:\nc: 1", "t.yaml", {100, 4, 60}, "t", findings};
  CHECK(document.locate(document.root()->values[0]) == Location{"t.yaml", 1, 4, 3, "é: \"x\""});
  CHECK(document.locate(document.root()->values[1]) == Location{"t.yaml", 2, 1, 1, "b:"});
}
