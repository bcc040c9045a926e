// Output saved on real nodes. It is third-party data, so it is stored outside the repository.
#include "tools/gantry/import/read_machine.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>

using namespace gantry;

namespace {

const std::filesystem::path machine_directory = "../shared/machines";

void require_machine_directory() {
  if (!std::filesystem::exists(machine_directory))
    SKIP("there is no directory of real machines at " << machine_directory);
}

Machine load_real_machine(std::vector<std::filesystem::path> files) {
  for (auto& file : files) file = machine_directory / file;
  Machine machine = cli::read_machine(files);
  CHECK(parse_machine(to_snapshot(machine)) == machine);
  return machine;
}

/// Each GPU's NUMA node as a digit, or `?`.
std::string format_numa_nodes(const Machine& machine) {
  std::string nodes;
  for (const PhysicalDevice& gpu : machine.gpus) nodes += gpu.numa ? std::to_string(*gpu.numa) : "?";
  return nodes;
}

/// Counts the pairs with `nvlinks` links in both directions.
int count_pairs(const Machine& machine, std::optional<int> nvlinks) {
  int count = 0;
  for (std::size_t a = 0; a < machine.gpus.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      count +=
          machine.connection(a, b).nvlinks == nvlinks && machine.connection(b, a).nvlinks == nvlinks ? 1 : 0;
    }
  }
  return count;
}

}  // namespace

TEST_CASE("real machines: NUMA nodes and NVLink pairs") {
  require_machine_directory();
  const std::tuple<const char*, const char*, std::optional<int>, int> cases[] = {
      {"8xv100-cube-mesh.topo.txt", "00001111", 1, 8},
      {"8xv100-cube-mesh.topo.txt", "00001111", 2, 8},
      {"8xh200.topo.txt", "00001111", 18, 28},
      {"4xa100-bridged-pairs.topo.txt", "0011", 0, 4},
      {"4xgh200.topo.txt", "0123", 6, 6},
      {"2gpu-no-numa.topo.txt", "??", 2, 1},
      {"4xrtxpro6000.topo.txt", "0000", 0, 6},
      {"8xh100.smi.xml", "????????", std::nullopt, 28},
      {"azure-ndv4.nccl.xml", "11003322", std::nullopt, 28},
      {"azure-ncv4.nccl.xml", "0123", std::nullopt, 6},
      {"aws-p4d.nccl.xml", "00001111", std::nullopt, 28},
      {"8xb200-vm.nccl.xml", "00001111", 18, 28},
      {"8xrtx3090.nccl.xml", "00001111", 0, 28}};
  for (const auto& [file, nodes, nvlinks, count] : cases) {
    INFO(file);
    const Machine machine = load_real_machine({file});
    CHECK(format_numa_nodes(machine) == nodes);
    CHECK(count_pairs(machine, nvlinks) == count);
    CHECK(machine.findings.empty());
  }
}

TEST_CASE("real machines: links") {
  require_machine_directory();
  CHECK(load_real_machine({"8xv100-cube-mesh.topo.txt"}).gpus[3].nvlinks == 6);
  CHECK(load_real_machine({"8xh200.topo.txt"}).gpus[3].switch_nvlinks == 18);
  CHECK(load_real_machine({"8xb200-vm.nccl.xml"}).gpus[3].switch_nvlinks == 18);
  CHECK(load_real_machine({"4xa100-bridged-pairs.topo.txt"}).connection(2, 3).nvlinks == 12);
  CHECK(load_real_machine({"2xl4.p2p.txt"}).connection(0, 1).peer_access == false);
  CHECK(load_real_machine({"aws-p4d.nccl.xml"}).connection(0, 1).path == PciePath::one_switch);

  const PhysicalDevice virtual_gpu = load_real_machine({"azure-ncv4.nccl.xml"}).gpus[0];
  CHECK((virtual_gpu.nvlinks == 12 && !virtual_gpu.pcie_width && !virtual_gpu.pcie_gen));

  CHECK(!load_real_machine({"4xrtxpro6000.topo.txt"}).connection(0, 1).peer_access);
  const Machine combined = load_real_machine({"4xrtxpro6000.topo.txt", "4xrtxpro6000.p2p.txt"});
  CHECK(combined.connection(2, 3) == Connection{0, PciePath::one_switch, true});
  CHECK(combined.connection(1, 2) == Connection{0, PciePath::numa_node, false});
}

TEST_CASE("real machines: GPUs") {
  require_machine_directory();
  CHECK(std::ranges::count_if(load_real_machine({"8xh100.smi.xml"}).gpus, [](const PhysicalDevice& gpu) {
          return gpu.memory == 81559ULL << 20 && gpu.pcie_gen == 5 && gpu.pcie_width == 16 &&
                 gpu.processes == 0 && gpu.health.fabric_ready == true &&
                 gpu.health.uncorrectable_ecc_errors == 0U && !gpu.nvlinks;
        }) == 8);
  CHECK(std::ranges::count_if(
            load_real_machine({"2xa5000-idle.smi.xml"}).gpus,
            [](const PhysicalDevice& gpu) { return gpu.pcie_gen == 4 && gpu.processes == 1; }) == 2);

  const Machine mig = load_real_machine({"a100-mig.smi.xml"});
  REQUIRE(mig.gpus.size() == 1);
  CHECK((mig.gpus[0].mig == true && mig.gpus[0].mig_instances == 4 && mig.gpus[0].memory == 80ULL << 30));
  CHECK(mig.findings.at(0).code == "machine.incomplete");
}

TEST_CASE("real machines: rejected inputs") {
  require_machine_directory();
  CHECK_THROWS_AS(load_real_machine({"aws-g5.nccl.xml"}), Rejected);
  CHECK_THROWS_AS(load_real_machine({"8xh200.topo.txt", "8xv100-cube-mesh.topo.txt"}), Rejected);
  CHECK_THROWS_AS(load_real_machine({"8xh100.smi.xml", "8xb200-vm.nccl.xml"}), Rejected);
}
