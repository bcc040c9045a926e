#include "describe.hpp"
#include "layout.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry::cli {
namespace {

/// The limits of a legible Graphviz layout. A larger plan is drawn with one node per group.
constexpr std::size_t max_drawn_devices = 128;
constexpr std::size_t max_drawn_links = 2 * 120;

/// Escapes `text` for a quoted label, in which Graphviz would expand backslashes and HTML entities.
std::string escape_label(std::string_view text) {
  std::string quoted;
  for (const char c : escape(text)) {
    if (c == '\\' || c == '"') quoted += '\\';
    quoted += c;
    if (c == '&') quoted += "amp;";
  }
  return quoted;
}

struct Edge {
  std::size_t from;
  std::size_t to;
  Route route;
  auto operator<=>(const Edge&) const = default;
};

constexpr std::array route_styles{R"(color="#2e7d32", penwidth=2)", R"(color="#1565c0")",
                                  R"(color="#6a1b9a")", R"(color="#757575", style=dashed)"};

/// Opposite edges with the same route are drawn as one line. `show_counts` labels each with its link count.
std::string draw_edges(const std::map<Edge, std::size_t>& edges, bool show_counts) {
  std::string text;
  std::map<Route, std::string> legend;
  for (const auto& [edge, count] : edges) {
    const auto back = edges.find({edge.to, edge.from, edge.route});
    const bool is_bidirectional = back != edges.end();
    if (is_bidirectional && edge.from > edge.to) continue;
    const std::string style = route_styles.at(static_cast<std::size_t>(edge.route));
    const std::size_t links = count + (is_bidirectional && edge.from != edge.to ? back->second : 0);
    text += std::format("  n{} -> n{} [{}{}{}];\n", edge.from, edge.to, style,
                        is_bidirectional ? ", dir=none" : "",
                        show_counts ? std::format(", label=\" {}\"", count_of(links, "link")) : "");
    legend[edge.route] = std::format("<font {}>&#9472;&#9472; {}</font>", style.substr(0, style.find(',')),
                                     to_string(edge.route));
  }
  std::string key;
  for (const auto& [route, entry] : legend) layout::append(key, entry, "   ");
  return key.empty() ? text : text + "  label=<" + key + ">;\n";
}

std::string format_device_location(const Plan& plan, const PlannedDevice& device) {
  if (!device.gpu) return "CPU";
  std::string text = std::format("GPU {}", *device.gpu);
  if (plan.groups[device.group].config.slices > 1) text += std::format(", slice {}", device.slice);
  const std::string& model = plan.machine.gpus[*device.gpu].model;
  return model.empty() ? text : text + "\\n" + escape_label(model);
}

}  // namespace

std::string draw(const Plan& plan) {
  const bool by_group = plan.devices.size() > max_drawn_devices || plan.links.size() > max_drawn_links;
  constexpr std::array fills{"#e3f2fd", "#fff3e0", "#e8f5e9", "#f3e5f5", "#fffde7", "#fbe9e7"};
  std::string text =
      "digraph plan {\n"
      "  layout=circo;\n"
      "  fontname=Helvetica;\n"
      "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n"
      "  edge [fontname=Helvetica, fontsize=10];\n";
  const auto add_node = [&](std::size_t id, std::size_t group, const std::string& name,
                            const std::string& detail) {
    text += std::format("  n{} [label=\"{}\\n{}\", fillcolor=\"{}\"];\n", id, escape_label(name), detail,
                        fills.at(group % fills.size()));
  };
  for (std::size_t index = 0; index < plan.groups.size(); ++index) {
    const PlannedGroup& group = plan.groups[index];
    if (by_group) {
      add_node(index, index, group.name, count_of(group.devices.size(), "device"));
      continue;
    }
    for (const std::size_t device : group.devices) {
      add_node(device, index, plan.devices[device].name, format_device_location(plan, plan.devices[device]));
    }
  }
  std::map<Edge, std::size_t> edges;
  const auto get_node_id = [&](std::size_t device) { return by_group ? plan.devices[device].group : device; };
  for (const PlannedLink& link : plan.links)
    ++edges[{get_node_id(link.from), get_node_id(link.to), link.route}];
  return text + draw_edges(edges, by_group) + "}\n";
}

}  // namespace gantry::cli
