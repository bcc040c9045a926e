// The tasks that measure bandwidth.
#include "bandwidth.hpp"
#include "node_tasks.hpp"

#include <gantry/probes.hpp>
#include <gantry/text.hpp>

#include <format>

namespace gantry::cli {
namespace {

/// Source and destination. Null means host memory.
using CopyEndpoints = std::pair<const PlannedDevice*, const PlannedDevice*>;

std::optional<Device> find_device(const Topology& topology, const PlannedDevice* endpoint) {
  return endpoint != nullptr ? std::optional(topology.device(endpoint->name)) : std::nullopt;
}

struct BandwidthRequirement {
  std::string name;  ///< The measurement's name in the report.
  std::string subject;
  std::vector<int> gpus;
  std::vector<CopyEndpoints> copies;  ///< The slowest one is the result.
  std::optional<double> minimum;
  std::string code;  ///< `code`, `hint` and `location` form the finding for a result below `minimum`.
  std::string hint;
  Location location;
};

Finding make_slow_finding(const Topology& topology, const BandwidthRequirement& requirement,
                          double bandwidth) {
  const std::string message =
      std::format("{} must reach {}, but its best is {}", requirement.subject,
                  format_bandwidth(*requirement.minimum), format_bandwidth(bandwidth));
  const auto is_busy = [&](const PlannedDevice* endpoint) {
    return endpoint != nullptr && read_gpu(topology.device(endpoint->name)).processes > 0;
  };
  if (is_busy(requirement.copies.front().first) || is_busy(requirement.copies.front().second)) {
    return {Severity::unknown,
            "check.busy",
            message + " while another process uses the GPU",
            "Check again when the node is idle.",
            requirement.gpus,
            requirement.location};
  }
  return {Severity::error,  requirement.code, message,
          requirement.hint, requirement.gpus, requirement.location};
}

TaskResult measure_bandwidth(const Topology& topology, const BandwidthRequirement& requirement,
                             const Heartbeat& heartbeat) {
  try {
    Measurement measurement{requirement.name, requirement.gpus};
    for (const CopyEndpoints& endpoints : requirement.copies) {
      const auto sample = [&] {
        heartbeat();
        return topology.copy_bandwidth(find_device(topology, endpoints.first),
                                       find_device(topology, endpoints.second));
      };
      measurement.directions.push_back(measure_best_bandwidth(sample, requirement.minimum.value_or(0)));
    }
    const double bandwidth = measurement.bytes_per_second = std::ranges::min(measurement.directions);
    if (bandwidth >= requirement.minimum) return {.measurement = measurement};
    return {.findings = {make_slow_finding(topology, requirement, bandwidth)},
            .measurement = measurement,
            .is_too_slow = true};
  } catch (const Error& error) {
    return make_error_result(error,
                             {.code = "check.copy_failed",
                              .message = requirement.subject + " could not be measured",
                              .gpus = requirement.gpus,
                              .location = requirement.minimum ? requirement.location : Location{}},
                             requirement.minimum ? "check.not_measured" : "");
  }
}

/// Measures against the higher of the group's two minimums for memory bandwidth.
TaskResult measure_memory(const Topology& topology, const GroupConfig& group,
                          BandwidthRequirement requirement, const Heartbeat& heartbeat) {
  const std::optional<Percent> efficiency = group.expect.min_memory_efficiency;
  if (!efficiency) return measure_bandwidth(topology, requirement, heartbeat);
  constexpr const char* key = "expect.min_memory_efficiency";
  const auto peak = read_gpu(topology.device(requirement.copies[0].first->name)).peak_memory_bandwidth;
  if (peak && *peak * efficiency->value / 100 > requirement.minimum) {
    requirement.minimum = *peak * efficiency->value / 100;
    requirement.code = key;
    requirement.location = group.places.at(key);
  }
  TaskResult result = measure_bandwidth(topology, requirement, heartbeat);
  if (!peak) {
    result.findings.push_back({Severity::unknown, "check.not_measured",
                               "the driver does not report the peak of " + requirement.subject,
                               "Expect `min_memory_bandwidth` instead.", requirement.gpus,
                               group.places.at(key)});
  }
  return result;
}

Task make_task(const Topology& topology, const BandwidthRequirement& requirement, bool is_exclusive) {
  return {{"measuring " + requirement.subject, requirement.gpus},
          [&topology, requirement](const Heartbeat& heartbeat) {
            return measure_bandwidth(topology, requirement, heartbeat);
          },
          is_exclusive};
}

/// All slices of two GPUs share one link, so only the slice pair with the highest minimum is measured.
std::vector<PlannedLink> select_links_to_measure(const Plan& plan) {
  std::map<std::tuple<std::optional<int>, std::optional<int>, Route>, PlannedLink> chosen;
  for (const PlannedLink& link : plan.links) {
    if (!link.min_bandwidth && link.route != Route::nvlink && link.route != Route::pcie) continue;
    PlannedLink& selected =
        chosen.try_emplace({plan.devices[link.from].gpu, plan.devices[link.to].gpu, link.route}, link)
            .first->second;
    if (link.min_bandwidth > selected.min_bandwidth) selected = link;
  }
  std::vector<PlannedLink> result;
  result.reserve(chosen.size());
  for (const auto& [endpoints, link] : chosen) result.push_back(link);
  return result;
}

}  // namespace

std::vector<Phase> make_bandwidth_phases(const Plan& plan, const Topology& topology) {
  Phase memory{"measuring memory bandwidth"};
  Phase host{"measuring host bandwidth"};
  for (const PlannedDevice& planned : plan.devices) {
    if (!planned.gpu || planned.slice != 0) continue;
    const GroupConfig& group = plan.groups[planned.group].config;
    const BandwidthRequirement requirement{
        "memory_bandwidth",
        "the memory bandwidth of " + format_device_name(planned),
        make_gpu_list(planned.gpu),
        {{&planned, &planned}},
        group.expect.min_memory_bandwidth,
        "expect.min_memory_bandwidth",
        "Reset the GPU if its clocks and temperature are normal. A copy reaches less than the data "
        "sheet's value.",
        group.places.at("expect.min_memory_bandwidth")};
    memory.tasks.push_back({{"measuring " + requirement.subject, requirement.gpus},
                            [&topology, &group, requirement](const Heartbeat& heartbeat) {
                              return measure_memory(topology, group, requirement, heartbeat);
                            }});
    host.tasks.push_back(
        make_task(topology,
                  {"host_bandwidth",
                   "the host bandwidth of " + format_device_name(planned),
                   make_gpu_list(planned.gpu),
                   {{nullptr, &planned}, {&planned, nullptr}},
                   group.expect.min_host_bandwidth,
                   "expect.min_host_bandwidth",
                   "Compare its PCIe link and NUMA node with a good GPU's, in `gantry discover`.",
                   group.places.at("expect.min_host_bandwidth")},
                  true));
  }

  Phase links{"measuring the links"};
  for (const PlannedLink& link : select_links_to_measure(plan)) {
    const PlannedDevice& from = plan.devices[link.from];
    const PlannedDevice& to = plan.devices[link.to];
    links.tasks.push_back(make_task(topology,
                                    {"link_bandwidth",
                                     std::format("the {} link from {} to {}", to_string(link.route),
                                                 format_device_name(from), format_device_name(to)),
                                     make_gpu_list(from.gpu, to.gpu),
                                     {{&from, &to}},
                                     link.min_bandwidth,
                                     "link.min_bandwidth",
                                     "Compare this pair's links with a good pair's, in `gantry discover`.",
                                     link.min_bandwidth ? plan.link_locations.at(link.declared) : Location{}},
                                    link.route == Route::host));
  }
  return {std::move(memory), std::move(host), std::move(links)};
}

}  // namespace gantry::cli
