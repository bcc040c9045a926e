#include "out_of_memory.hpp"

#include "../exit_status.hpp"

#include <gantry/text.hpp>

#include <cstdio>
#include <cstdlib>
#include <format>

namespace gantry::cli::fleet {
namespace {

OutOfMemoryGuard* active_guard = nullptr;  // A new-handler takes no argument.

/// `node` without its measurements, and with only the finding that decides its status.
Node summarize_node(const Node& node, bool strict) {
  const auto decisive = std::ranges::find(
      node.findings, node.status, [&](const Finding& finding) { return get_exit_status({finding}, strict); });
  Node summary{.host = node.host, .findings = {*decisive}, .status = node.status};
  if (node.reports.empty()) return summary;
  const NodeReport& newest = node.reports.front();
  summary.reports.push_back({.command = newest.command,
                             .config = newest.config,
                             .driver = newest.driver,
                             .time_text = newest.time_text,
                             .simulated = node.simulated()});
  return summary;
}

}  // namespace

Finding make_out_of_memory_finding(std::string_view activity) {
  return {Severity::unknown, "fleet.out_of_memory",
          std::format("gantry fleet ran out of memory while {}", activity),
          "Raise its memory limit (`ulimit -v`), or give it fewer reports at a time."};
}

OutOfMemoryGuard::OutOfMemoryGuard(std::function<Status(Fleet&)> publish)
    : publish_(std::move(publish)), previous_handler_(std::set_new_handler(exit_without_allocating)) {
  constexpr std::size_t reserve_bytes = std::size_t{1} << 20;
  active_guard = this;
  fallback_.time = std::time(nullptr);
  fallback_.add({make_out_of_memory_finding("reading or evaluating the reports; no node is listed")});
  std::set_new_handler(publish_and_exit);
  reserve_.reserve(reserve_bytes);
}

OutOfMemoryGuard::~OutOfMemoryGuard() {
  std::set_new_handler(previous_handler_);
  active_guard = nullptr;
}

void OutOfMemoryGuard::record_failures(const Fleet& fleet) {
  constexpr std::size_t max_node_count = 100;  // Their output must fit in `reserve_`.
  Fleet fallback{.time = fleet.time, .strict = fleet.strict};
  for (const Node& node : fleet.nodes) {
    if (get_severity_rank(node.status) < get_severity_rank(Status::fail) ||
        fallback.nodes.size() == max_node_count)
      break;
    fallback.nodes.push_back(summarize_node(node, fleet.strict));
  }
  fallback.causes = group_by_cause(fallback.nodes);
  fallback.add(
      {make_out_of_memory_finding(std::format("writing the summary, which lists {} of {}",
                                              fallback.nodes.size(), count_of(fleet.nodes.size(), "node")))});
  fallback_status_ = fallback.get_status();
  fallback_ = std::move(fallback);
}

void OutOfMemoryGuard::publish_and_exit() {
  std::set_new_handler(exit_without_allocating);
  active_guard->reserve_ = std::vector<char>{};
  const Status status = active_guard->publish_(active_guard->fallback_);
  std::fflush(stdout);
  std::_Exit(static_cast<int>(status));
}

void OutOfMemoryGuard::exit_without_allocating() {
  std::fputs("unknown[fleet.out_of_memory]: gantry fleet has too little memory to write a summary\n", stderr);
  std::_Exit(static_cast<int>(active_guard->fallback_status_));
}

}  // namespace gantry::cli::fleet
