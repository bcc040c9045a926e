#include "machine/connection_rules.hpp"
#include "machine/format.hpp"

#include <gantry/facts.hpp>

#include <yaml-cpp/emitter.h>

#include <algorithm>
#include <format>
#include <map>

namespace gantry {
namespace snapshot {
namespace {

std::string format_quoted(const std::string& text) {
  YAML::Emitter emitter;
  emitter << YAML::DoubleQuoted << text;
  return emitter.c_str();
}

/// `key: value`.
template <class Field>
std::string format_entry(const Fact& fact, const Field& field) {
  std::string text = to_string(fact, field);
  // In a flow map, a comma would end the value.
  if (std::is_same_v<Field, std::vector<int>>) std::ranges::replace(text, ',', ' ');
  const bool plain = !std::is_same_v<Field, std::string> && text.find(':') == std::string::npos;
  return std::format("{}: {}", fact.name, plain ? text : format_quoted(text));
}

/// The entries of a YAML flow map.
class Entries {
 public:
  void add(const Fact& fact, const auto& field) {
    text_ += (text_.empty() ? "" : ", ") + format_entry(fact, field);
  }
  std::string str() const { return "{" + text_ + "}"; }

 private:
  std::string text_;
};

std::string format_section(std::string_view name, const std::string& body) {
  return body.empty() ? "" : std::format("{}:\n{}", name, body);
}

std::string format_findings(const Machine& machine) {
  std::string text;
  for (const Finding& finding : machine.findings) {
    text += std::format("  - severity: {}\n    code: {}\n    message: {}\n", to_string(finding.severity),
                        format_quoted(finding.code), format_quoted(finding.message));
    if (!finding.hint.empty()) text += std::format("    {}\n", format_entry({"hint"}, finding.hint));
    if (!finding.gpus.empty()) text += std::format("    {}\n", format_entry({"gpus"}, finding.gpus));
  }
  return text;
}

Entries make_selector(const Pairs& pairs) {
  Entries entries;
  if (!pairs.from.empty()) entries.add({pairs.to.empty() ? "within" : "from"}, pairs.from);
  if (!pairs.to.empty()) entries.add({"to"}, pairs.to);
  if (pairs.one_way) entries.add({"one_way"}, true);
  return entries;
}

std::string format_connections(const Machine& machine) {
  const std::size_t size = machine.gpus.size();
  // Each fact as a matrix of small numbers, with 0 for unknown.
  std::vector<std::vector<std::uint16_t>> matrices;
  const Connection prototype;
  for_each_connection_fact([&](const Fact&, const auto&) { matrices.emplace_back(size * size); }, prototype);
  for (std::size_t cell = 0; cell < size * size; ++cell) {
    auto matrix = matrices.begin();
    for_each_connection_fact(
        [&](const Fact&, const auto& field) { (*matrix++)[cell] = field ? static_cast<int>(*field) + 1 : 0; },
        machine.connections.at(cell));
  }

  std::map<Pairs, Entries> lines;  // The rule for all pairs sorts first.
  auto matrix = matrices.begin();
  for_each_connection_fact(
      [&]<class T>(const Fact& fact, const std::optional<T>&) {
        for (const auto& [pairs, value] : compress_to_rules(*matrix++, static_cast<int>(size))) {
          if (pairs.from.empty() && value == 0) continue;
          Entries& entries = lines.try_emplace(pairs, make_selector(pairs)).first->second;
          entries.add(fact, value == 0 ? std::optional<T>{} : static_cast<T>(value - 1));
        }
      },
      prototype);
  std::string text;
  for (const auto& [pairs, entries] : lines) text += std::format("  - {}\n", entries.str());
  return text;
}

/// The facts that all GPUs share.
PhysicalDevice compute_defaults(const Machine& machine) {
  if (machine.gpus.empty()) return {};
  PhysicalDevice shared = machine.gpus[0];
  for (const PhysicalDevice& gpu : machine.gpus) {
    for_each_gpu_fact(
        [](const Fact&, auto& field, const auto& other) {
          if (field != other) field = {};
        },
        shared, gpu);
  }
  shared.visible = true;
  shared.uuid.clear();
  shared.pci.reset();
  return shared;
}

/// Calls `write(fact, field)` where `gpu` differs from `base`.
void for_each_difference(const PhysicalDevice& base, const PhysicalDevice& gpu, auto&& write) {
  for_each_gpu_fact(
      [&](const Fact& fact, const auto& default_value, const auto& field) {
        if (field != default_value) write(fact, field);
      },
      base, gpu);
}

std::string format_gpus(const Machine& machine, const PhysicalDevice& defaults) {
  std::string text;
  for (auto run = machine.gpus.begin(); run != machine.gpus.end();) {
    const auto end = std::find_if(run, machine.gpus.end(), [&](const auto& gpu) { return gpu != *run; });
    Entries entries;
    if (end - run > 1) entries.add({"count"}, end - run);
    for_each_difference(defaults, *run,
                        [&](const Fact& fact, const auto& field) { entries.add(fact, field); });
    text += std::format("{}\n  {}", text.empty() ? "" : ",", entries.str());
    run = end;
  }
  return text;
}

/// An upper bound on the YAML nodes of `text`: each entry has a colon, and each map a dash or a brace.
std::size_t get_max_node_count(std::string_view text) {
  return 2 * std::ranges::count(text, ':') + std::ranges::count(text, '\n');
}

}  // namespace
}  // namespace snapshot

std::string to_snapshot(const Machine& machine) {
  using namespace snapshot;
  std::string text = std::format("# A Gantry machine snapshot.\nversion: {}\n", newest_version);
  for_each_node_fact(
      [&](const Fact& fact, const auto& field) {
        if (is_known(field)) text += format_entry(fact, field) + "\n";
      },
      machine);
  text += format_section("findings", format_findings(machine));

  const PhysicalDevice defaults = compute_defaults(machine);
  std::string shared;
  for_each_difference({}, defaults, [&](const Fact& fact, const auto& field) {
    shared += "  " + format_entry(fact, field) + "\n";
  });
  text += format_section("defaults", shared);
  text += format_section("connections", format_connections(machine));
  // The only required key comes last, in brackets, so that any truncated file is rejected.
  text += std::format("gpus: [{}]\n", format_gpus(machine, defaults));

  if (std::ssize(machine.gpus) > max_gpus || machine.findings.size() > max_findings ||
      text.size() > limits.bytes || get_max_node_count(text) > limits.nodes) {
    throw Rejected({{Severity::invalid, "machine.too_large",
                     std::format("the machine is too large for a snapshot: {} GPUs, {} findings, {} bytes",
                                 machine.gpus.size(), machine.findings.size(), text.size()),
                     std::format("Describe one node, of at most {} GPUs.", max_gpus)}});
  }
  return text;
}

}  // namespace gantry
