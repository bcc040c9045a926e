#include <gantry/text.hpp>

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <set>

namespace {

/// The string literals of the form `family.name`.
void collect_codes(const std::string& source, std::set<std::string>& codes) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz0123456789_";
  for (std::size_t start = source.find('"'); start != std::string::npos;
       start = source.find('"', start + 1)) {
    const std::size_t dot = source.find_first_not_of(letters, start + 1);
    if (dot == start + 1 || dot == std::string::npos || source[dot] != '.') continue;
    const std::size_t end = source.find_first_not_of(letters, dot + 1);
    if (end > dot + 1 && end != std::string::npos && source[end] == '"')
      codes.insert(source.substr(start + 1, end - start - 1));
  }
}

std::string read_text_file(const std::filesystem::path& path) {
  return gantry::read_file(path, 1 << 20, "file");
}

}  // namespace

TEST_CASE("each finding code in the sources is documented in docs/command.md or a page that it links to") {
  std::set<std::string> codes;
  for (const char* directory : {"src", "tools/gantry"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
      if (entry.path().extension() == ".cpp" || entry.path().extension() == ".hpp")
        collect_codes(read_text_file(entry.path()), codes);
    }
  }
  // Header names and config keys have the same form.
  std::erase_if(codes,
                [](const std::string& name) { return name.ends_with(".hpp") || name.starts_with("match."); });
  REQUIRE(codes.contains("check.busy"));
  REQUIRE(codes.contains("link.no_nvlink"));

  const std::string page = read_text_file("docs/command.md");
  const std::string findings = page.substr(page.find("\n## Findings"));
  std::string manual = findings;
  for (const auto& entry : std::filesystem::directory_iterator("docs")) {
    if (entry.is_regular_file() &&
        findings.find("](" + entry.path().filename().string()) != std::string::npos)
      manual += read_text_file(entry.path());
  }
  std::erase_if(codes,
                [&](const std::string& code) { return manual.find('`' + code + '`') != std::string::npos; });
  CAPTURE(codes);
  CHECK(codes.empty());
}
