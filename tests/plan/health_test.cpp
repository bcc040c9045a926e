// How a config and a plan's purpose change the severity of health findings.
#include "nodes.hpp"

namespace gantry::test {
namespace {

Status get_status(const std::string& group, const Machine& machine, Purpose purpose) {
  return plan(parse_config("groups: {g: {" + group + "}}"), machine, {}, purpose).status();
}

Plan plan_node_check(const std::string& group, const Machine& machine) {
  return plan(parse_config("groups: {g: {" + group + "}}"), machine, {}, Purpose::node_check);
}

TEST_CASE(
    "a memory repair stops an application only on a selected GPU, and a node check on any selectable one") {
  for (const std::string fact : {"channel_repair_pending", "tpc_repair_pending", "unrepairable_memory"}) {
    const Machine machine = parse_machine("gpus: [{}, {" + fact + ": true}]");
    CHECK(get_status("", machine, Purpose::application) == Status::fail);
    CHECK(get_status("count: 1", machine, Purpose::application) == Status::pass);
    CHECK(get_status("count: 1", machine, Purpose::node_check) == Status::fail);
    CHECK(get_status("devices: [0]", machine, Purpose::node_check) == Status::pass);
  }
}

TEST_CASE("a faulty hidden GPU fails a node check, and a healthy one does not") {
  const Machine machine = parse_machine("gpus: [{}, {visible: false}, {visible: false, needs_reset: true}]");
  CHECK(require_single_finding(plan_node_check("", machine), Severity::error, "health.needs_reset").gpus ==
        std::vector{2});
  CHECK(get_status("", machine, Purpose::application) == Status::pass);
  CHECK(get_status("devices: cpu", machine, Purpose::node_check) == Status::pass);
}

TEST_CASE("a hardware slowdown of unknown cause, as 0.2.0 saved it, fails a node check") {
  require_single_finding(plan_node_check("", parse_machine("gpus: [{hardware_slowdown: true}]")),
                         Severity::error, "health.slowdown");
}

TEST_CASE("a driver for CUDA 12 fails a node check, whatever its own version") {
  const Machine old_cuda = parse_machine("{driver: 550.127.05, cuda: 12.4, gpus: 1}");
  require_single_finding(plan_node_check("", old_cuda), Severity::error, "driver.too_old");
  CHECK(get_status("", old_cuda, Purpose::application) == Status::pass);
  CHECK(plan_node_check("", parse_machine("{driver: 550.127.05, cuda: 13.0, gpus: 1}")).findings.empty());
}

TEST_CASE("a config's minimum replaces the power limit warning") {
  const Machine machine = parse_machine("gpus: [{power_limit: 500, default_power_limit: 700}]");
  require_single_finding(plan_node_check("", machine), Severity::warning, "health.power_limit");
  for (const std::string watts : {"500W", "500.00 W", "500"})
    CHECK(plan_node_check("expect: {min_power_limit: " + watts + "}", machine).findings.empty());
  const std::string higher = "expect: {min_power_limit: 501W}";
  require_single_finding(plan_node_check(higher, machine), Severity::error, "expect.min_power_limit");
  require_single_finding(plan_node_check(higher, make_blank_node(1)), Severity::unknown, "expect.unknown");
  CHECK(get_status(higher, machine, Purpose::application) == Status::pass);
  for (const std::string watts : {"0W", "0.5kW", "62.5W", "80%"})
    CHECK_THROWS_AS(plan_node_check("expect: {min_power_limit: " + watts + "}", machine), Rejected);
}

TEST_CASE("a narrow PCIe link fails a node check, and an application only if it cannot be wider") {
  const std::string group = "expect: {min_pcie_width: 16}";
  const Machine narrow = parse_machine("gpus: [{pcie_width: 16}, {pcie_width: 8, max_pcie_width: 16}]");
  require_single_finding(plan_node_check(group, narrow), Severity::error, "expect.min_pcie_width");
  CHECK(get_status(group, narrow, Purpose::application) == Status::pass);
  CHECK(get_status(group, parse_machine("gpus: [{pcie_width: 8}]"), Purpose::application) == Status::fail);
}

TEST_CASE("GPUs are compared only with their own model, and a tie names both sides") {
  CHECK(plan_node_check("", parse_machine(R"(
gpus: [{count: 2, model: A, vbios: "1", pcie_width: 16, nvlinks: 18, switch_nvlinks: 18},
       {model: B, vbios: "2", pcie_width: 4, nvlinks: 0, switch_nvlinks: 0}])"))
            .findings.empty());
  const Plan split = plan_node_check("", parse_machine("gpus: [{fabric_clique: 1}, {fabric_clique: 2}]"));
  CHECK(split.status() == Status::fail);
  CHECK(split.findings.size() == 2);
  require_single_finding(plan_node_check("", parse_machine(R"(
{defaults: {fabric_clique: 1}, gpus: [{count: 2, fabric_cluster: a}, {fabric_cluster: b}]})")),
                         Severity::error, "health.fabric_clique");
}

TEST_CASE("the pairs' NVLink counts show a degraded GPU where its own count is not known") {
  const Machine machine =
      parse_machine("{gpus: 4, connections: [{nvlinks: 18}, {from: 2, to: all, nvlinks: 9}]}");
  CHECK(require_single_finding(plan_node_check("", machine), Severity::error, "health.fewer_nvlinks").gpus ==
        std::vector{2});
}

}  // namespace
}  // namespace gantry::test
