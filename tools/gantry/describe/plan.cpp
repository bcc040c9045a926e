#include "describe.hpp"
#include "layout.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry::cli {
namespace {

using namespace layout;

std::string format_pools(const PlannedDevice& device) {
  std::string text;
  for (const PlannedPool& pool : device.pools) {
    append(text, escape(pool.name) + " " + format_bytes(pool.limit));
    if (pool.reserve > 0) text += std::format(" ({} reserved)", format_bytes(pool.reserve));
  }
  return text;
}

/// In a large group, consecutive identical devices share a row.
std::string format_device_table(const Plan& plan, const PlannedGroup& group) {
  std::vector<Row> rows{{"Device", "GPU", "Model", "SMs", "Pools"}};
  std::string first_name;
  std::vector<int> gpus;
  for (const std::size_t index : group.devices) {
    const PlannedDevice& device = plan.devices[index];
    Row row{escape(device.name), "", device.gpu ? escape(plan.machine.gpus[*device.gpu].model) : "CPU",
            group.config.slices > 1 && device.multiprocessors ? std::to_string(*device.multiprocessors) : "",
            format_pools(device)};
    if (group.devices.size() > max_detailed_gpus &&
        std::equal(row.begin() + 2, row.end(), rows.back().begin() + 2)) {
      rows.back()[0] = first_name + " to " + row[0];
    } else {
      first_name = row[0];
      gpus.clear();
      rows.push_back(std::move(row));
    }
    if (!device.gpu || (!gpus.empty() && gpus.back() == device.gpu)) continue;
    gpus.push_back(*device.gpu);
    rows.back()[1] = format_index_list(gpus);
  }
  return table(rows);
}

std::string describe_group(const Plan& plan, const PlannedGroup& group) {
  std::string streams;
  for (const StreamSet& set : group.config.streams) {
    append(streams, std::format("{} {}", set.count, escape(set.name)));
    if (set.priority != Priority::normal) streams += std::format(" ({} priority)", to_string(set.priority));
  }
  return std::format("{}: {}; streams on each: {}\n{}", escape(group.name),
                     count_of(group.devices.size(), "device"), streams, format_device_table(plan, group));
}

std::string describe_links(const Plan& plan) {
  if (plan.links.empty()) return "";
  if (plan.devices.size() <= max_detailed_gpus) {
    Row names;
    for (const PlannedDevice& device : plan.devices) names.push_back(escape(device.name));
    std::vector cells(names.size(), Row(names.size(), "-"));
    for (const PlannedLink& link : plan.links) cells[link.from][link.to] = to_string(link.route);
    return "\nLinks, from each row to each column\n" +
           matrix(names, [&](int from, int to) { return cells[from][to]; });
  }
  std::map<Route, std::array<std::size_t, 2>> counts;
  for (const PlannedLink& link : plan.links) ++counts[link.route].at(link.required ? 0 : 1);
  std::vector<Row> rows{{"Via", "Required", "Optional"}};
  for (const auto& [route, count] : counts) {
    rows.push_back({to_string(route), std::to_string(count[0]), std::to_string(count[1])});
  }
  return "\nLinks, counting each direction\n" + table(rows);
}

}  // namespace

std::string describe(const Plan& plan) {
  if (plan.groups.empty()) return "No group has devices.\n";
  std::string text =
      plan.status() == Status::fail ? "The nearest fit, which does not meet the config:\n" : "";
  for (const PlannedGroup& group : plan.groups) append(text, describe_group(plan, group), "\n");

  std::vector<bool> used(count_visible(plan.machine));
  for (const PlannedDevice& device : plan.devices) {
    if (device.gpu) used[*device.gpu] = true;
  }
  std::vector<int> unused;
  for (int gpu = 0; gpu < std::ssize(used); ++gpu) {
    if (!used[gpu]) unused.push_back(gpu);
  }
  if (!unused.empty()) text += "\nGPUs in no group: " + format_index_list(unused) + "\n";
  text += describe_links(plan);
  if (!plan.not_checked.empty()) text += "\nNot checked\n";
  for (const std::string& requirement : plan.not_checked) text += "  " + escape(requirement) + "\n";
  return text;
}

}  // namespace gantry::cli
