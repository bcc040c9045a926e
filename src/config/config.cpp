#include "config/keys.hpp"

#include <set>
#include <tuple>

namespace gantry {
namespace {

/// Sorts findings in file order. An error in a default or an anchor is reported once, not once per use.
Findings sort_and_deduplicate(Findings findings) {
  std::set<std::tuple<int, int, std::string>> seen;
  std::erase_if(findings, [&](const Finding& finding) {
    const Location& location = finding.location;
    return !seen.emplace(location.line, location.column,
                         location.line > 0 ? finding.code + finding.hint : finding.message)
                .second;
  });
  std::ranges::stable_sort(findings, {},
                           [](const Finding& f) { return std::pair{f.location.line, f.location.column}; });
  findings.resize(std::min(findings.size(), config::max_findings));
  return findings;
}

/// A snapshot, or a tool's XML or matrix. `gpus: 2` and `gpus: [0, 1]` alone are more likely a first config.
bool is_machine_file(const yaml::Node& root) {
  if (root.text.starts_with('<') || root.text.starts_with("GPU0")) return true;
  const auto has_key = [&](std::string_view key) {
    return std::ranges::count(root.keys, key, &yaml::Node::text) > 0;
  };
  if (has_key("groups") || !has_key("gpus")) return false;
  const auto gpus = std::ranges::find(root.keys, "gpus", &yaml::Node::text) - root.keys.begin();
  const std::vector<yaml::Node>& items = root.values[static_cast<std::size_t>(gpus)].values;
  return has_key("connections") || has_key("host") || has_key("driver") ||
         (!items.empty() && !items[0].keys.empty());
}

}  // namespace

Config load_config(const std::filesystem::path& path) {
  return parse_config(read_file(path, max_config_bytes, "config"), path);
}

Config parse_config(std::string_view text, const std::filesystem::path& path) {
  Findings findings;
  const yaml::Document document{text, path, config::file_limits, "config", findings};
  config::File file;
  if (const auto& root = document.root()) {
    if (is_machine_file(*root)) {
      throw Rejected({{.severity = Severity::invalid,
                       .code = "config.unrecognized",
                       .message = "this is a machine file, not a config",
                       .hint = "Give it to `--machine`. `gantry init --machine FILE` prints a config for it.",
                       .location = {.file = path.string()}}});
    }
    file.places.by_key[""] = {.file = path.string()};
    config::get_file_type().read({document, *root, findings, file.places, ""}, file);
    const bool has_group_errors = !findings.empty() && file.groups.empty();
    config::get_file_type().check({findings, file.places}, file);
    // Groups that failed to parse are not also reported as missing.
    if (has_group_errors)
      std::erase_if(findings, [](const Finding& f) { return f.code == "config.missing"; });
  }
  if (!findings.empty()) throw Rejected(sort_and_deduplicate(std::move(findings)));
  return std::move(static_cast<Config&>(file));
}

Findings check_config(const Config& config) {
  Findings findings;
  config::get_file_type().check({findings, config.places}, config::File{config});
  return sort_and_deduplicate(std::move(findings));
}

std::string config_schema() {
  return R"({"$schema":"http://json-schema.org/draft-07/schema#","title":"Gantry config","required":["groups"],)" +
         config::get_file_type().schema + "}";
}

}  // namespace gantry
