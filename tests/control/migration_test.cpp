#include <catch2/catch_test_macros.hpp>

#include <filesystem>
#include <fstream>
#include <regex>
#include <set>
#include <sstream>

namespace {

std::string read_text(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::set<std::string> find_tags(const std::string& text) {
  static const std::regex tag(R"(\[[a-z0-9-]+\])");
  return {std::sregex_token_iterator(text.begin(), text.end(), tag), {}};
}

/// Returns the tags of the test cases that run by default.
std::set<std::string> collect_test_tags() {
  std::set<std::string> tags;
  for (const auto& entry : std::filesystem::recursive_directory_iterator("tests")) {
    if (!entry.path().string().ends_with("_test.cpp")) continue;
    const std::string text = read_text(entry.path());
    for (auto position = text.find("\nTEST_CASE("); position != std::string::npos;
         position = text.find("\nTEST_CASE(", position + 1)) {
      const std::string head = text.substr(position, text.find("{\n", position) - position);
      if (head.find("[.]") == std::string::npos) tags.merge(find_tags(head));
    }
  }
  return tags;
}

}  // namespace

TEST_CASE("every row of the migration tables names tests that exist") {
  const std::set<std::string> known_tags = collect_test_tags();
  std::ifstream page("docs/migration.md");
  int row_count = 0;
  for (std::string line; std::getline(page, line);) {
    if (!line.starts_with("| ") || line.ends_with("| Test |")) continue;
    INFO(line);
    const std::set<std::string> row_tags = find_tags(line.substr(line.rfind(" | ")));
    CHECK_FALSE(row_tags.empty());
    for (const std::string& tag : row_tags) CHECK(known_tags.contains(tag));
    ++row_count;
  }
  CHECK(row_count > 0);
}
