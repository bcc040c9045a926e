#include "tools/gantry/import/read_machine.hpp"

#include <gantry/text.hpp>

#include <catch2/catch_test_macros.hpp>

#include <algorithm>

using namespace gantry;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace {

// These four describe one node: a bridged pair on one socket, and a third GPU on the other.
constexpr std::array samples{"topo.txt", "p2p.txt", "smi.xml", "nccl.xml"};

std::string read_sample(const std::string& name) {
  return read_file("tests/tools/import/files/" + name, 1 << 20, "test");
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

Machine parse_texts(const std::vector<std::string>& texts) {
  std::vector<cli::MachineText> files;
  files.reserve(texts.size());
  for (const std::string& text : texts) files.push_back({"file" + std::to_string(files.size()), text});
  return cli::read_machine_texts(files);
}

Finding catch_rejection(const std::vector<std::string>& texts) {
  try {
    parse_texts(texts);
  } catch (const Rejected& rejected) {
    CHECK(status_of(rejected.findings()) == Status::invalid);
    CHECK(!rejected.findings()[0].hint.empty());
    return rejected.findings()[0];
  }
  return {};
}

/// Generates `topo -m` output in which every GPU pair has `cell`.
std::string make_uniform_matrix(int gpus, const std::string& cell) {
  std::string text;
  for (int row = -1; row < gpus; ++row) {
    if (row >= 0) text += "GPU" + std::to_string(row);
    for (int column = 0; column < gpus; ++column) {
      text += "\t" + (row < 0 ? "GPU" + std::to_string(column) : row == column ? "X" : cell);
    }
    text += "\n";
  }
  return text;
}

}  // namespace

TEST_CASE("topo -m gives links, paths and affinity") {
  const Machine machine = parse_texts({read_sample("topo.txt")});
  REQUIRE(machine.gpus.size() == 3);
  CHECK(machine.gpus[2] ==
        PhysicalDevice{
            .numa = 1, .cpus = *parse_index_list("16-31,48-63", 64), .nvlinks = 0, .switch_nvlinks = 0});
  CHECK(machine.gpus[0].nvlinks == 12);
  CHECK(machine.connection(0, 1) == Connection{.nvlinks = 12, .peer_access = true});
  CHECK(machine.connection(2, 0) == Connection{.nvlinks = 0, .path = PciePath::system});
}

TEST_CASE("a GPU's NVLinks are counted only if the matrix is unambiguous") {
  const PhysicalDevice switched = parse_texts({make_uniform_matrix(16, "NV6")}).gpus[0];
  CHECK((switched.nvlinks == 6 && switched.switch_nvlinks == 6));
  CHECK(!parse_texts({make_uniform_matrix(4, "NV6")}).gpus[0].nvlinks);
  CHECK(!parse_texts({make_uniform_matrix(1, "")}).gpus[0].nvlinks);

  const Machine degraded = parse_texts(
      {replace_all(make_uniform_matrix(3, "NV18"), "GPU1\tNV18\tX\tNV18", "GPU1\tNV12\tX\tNV12")});
  CHECK(degraded.connection(0, 1).nvlinks == 12);
  CHECK((degraded.gpus[0].nvlinks == 18 && degraded.gpus[1].nvlinks == 12));
}

TEST_CASE("topo -m of other drivers and platforms") {
  const Machine old = parse_texts(
      {"\tGPU0\tGPU1\tmlx5_0\tCPU Affinity\nGPU0\t X \tSOC\tPHB\t0-3\nGPU1\tSOC\t X \tSOC\t4-7\n"});
  CHECK(old.connection(0, 1).path == PciePath::system);
  CHECK((old.gpus[1].cpus == std::vector{4, 5, 6, 7} && !old.gpus[1].numa));

  const std::string header = "\tGPU0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\nGPU0\t X \t";
  CHECK(parse_texts({header + "\t\t\tN/A\n"}).gpus[0] == PhysicalDevice{});
  CHECK(parse_texts({header + "\t0\t\tN/A\n"}).gpus[0] == PhysicalDevice{.numa = 0});
  CHECK(!parse_texts({header + "0-7\t0-1\t\tN/A\n"}).gpus[0].numa);
  CHECK(parse_texts({header + "0-7\t1,13-19\t\t12\n"}).gpus[0].numa == 1);
}

TEST_CASE("topo -p2p gives peer access in each direction") {
  const Machine machine = parse_texts({read_sample("p2p.txt")});
  CHECK(machine.connection(0, 2) == Connection{.peer_access = true});
  CHECK(machine.connection(2, 0) == Connection{.peer_access = false});
  CHECK(machine.connection(1, 2) == Connection{});
}

TEST_CASE("a pasted command line determines the type of the following matrix") {
  CHECK(parse_texts({"$ nvidia-smi topo -p2p a\n" + read_sample("p2p.txt")}).connection(0, 1) ==
        Connection{.atomics = true});
  CHECK(!parse_texts({"$ nvidia-smi topo -mp\n" + make_uniform_matrix(2, "PIX")}).connection(0, 1).nvlinks);
}

TEST_CASE("-q -x gives each GPU's properties, with its maximum PCIe generation") {
  const Machine machine = parse_texts({read_sample("smi.xml")});
  CHECK((machine.driver == Version{580, 95, 5} && machine.cuda == Version{13} && machine.findings.empty()));
  REQUIRE(machine.gpus.size() == 3);
  CHECK(machine.gpus[1] == PhysicalDevice{.uuid = "GPU-5e1d0001-0000-4000-8000-000000000000",
                                          .model = "NVIDIA A100 80GB PCIe",
                                          .pci = PciAddress{0, 0x2a},
                                          .memory = 80ULL << 30,
                                          .free_memory = 81000ULL << 20,
                                          .ecc = true,
                                          .mig = false,
                                          .compute_mode = ComputeMode::shared,
                                          .pcie_gen = 4,
                                          .pcie_width = 16,
                                          .processes = 1,
                                          .health = {.needs_reset = false,
                                                     .remap_failed = false,
                                                     .uncorrectable_ecc_errors = 0,
                                                     .hardware_slowdown = false,
                                                     .hardware_thermal_slowdown = false,
                                                     .power_brake_slowdown = false,
                                                     .recovery_action = RecoveryAction::none,
                                                     .correctable_ecc_errors = 7},
                                          .mps_server = false,
                                          .max_pcie_width = 16});
  CHECK(machine.gpus[0].processes == 0);
  CHECK(machine.connection(0, 1) == Connection{});
}

TEST_CASE("-q -x reports each kind of health fault") {
  const auto parse_modified = [](const char* from, const char* to) {
    return parse_texts({replace_all(read_sample("smi.xml"), from, to)});
  };
  CHECK(parse_modified("action>None", "action>Drain and Reset").gpus[0].health.needs_reset == true);
  CHECK(parse_modified("pending>No", "pending>Yes").gpus[0].health.needs_reset == true);
  CHECK(parse_modified("Default", "GPU requires reset").gpus[0].health.needs_reset == true);
  CHECK(!parse_modified("action>None", "action>Insufficient Permissions").gpus[0].health.needs_reset);
  CHECK(parse_modified("failure>No", "failure>Yes").gpus[0].health.remap_failed == true);
  CHECK(parse_modified("<state>N/A", "<state>In Progress").gpus[0].health.fabric_ready == false);
  CHECK(parse_modified("<state>N/A", "<state>Completed").gpus[0].health.fabric_ready == false);
  for (const auto& [configuration_error, ready] :
       {std::pair{"None", true}, {"N/A", true}, {"No Partition", false}}) {
    const std::string registered = std::string("<state>Completed</state><status>Success</status><health>") +
                                   "<incorrect_configuration>" + configuration_error +
                                   "</incorrect_configuration></health>";
    CHECK(parse_modified("<state>N/A</state><status>N/A</status>", registered.c_str())
              .gpus[0]
              .health.fabric_ready == ready);
  }
  CHECK(parse_modified("uncorrectable>0", "uncorrectable>2").gpus[0].health.uncorrectable_ecc_errors == 2U);
  CHECK(parse_modified("Not Active", "Active").gpus[0].health.hardware_slowdown == true);
  CHECK(!parse_modified("<processes>", "<processes>N/A").gpus[2].processes);
  CHECK(parse_modified("81000 MiB", "GPU is lost").findings.at(2).gpus == std::vector{2});
  CHECK(status_of(parse_modified("attached_gpus>3", "attached_gpus>4").findings) == Status::unknown);
  const std::string error_line =
      "Unable to determine the device handle for GPU3: 0000:E3:00.0: Unknown Error\n";
  CHECK(parse_texts({error_line + read_sample("smi.xml")}).findings.at(0).code == "gpu.lost");
}

TEST_CASE("an NCCL topology gives the PCI tree and the NVLinks") {
  const Machine machine = parse_texts({read_sample("nccl.xml")});
  REQUIRE(machine.gpus.size() == 3);
  CHECK(machine.gpus[0] == PhysicalDevice{.pci = PciAddress{0, 0x17},
                                          .compute = Version{8},
                                          .numa = 0,
                                          .cpus = *parse_index_list("0-15,32-47", 64),
                                          .pcie_gen = 4,
                                          .pcie_width = 16,
                                          .nvlinks = 12,
                                          .switch_nvlinks = 0});
  CHECK(machine.connection(1, 0) == Connection{12, PciePath::one_switch, true});
  CHECK(machine.connection(1, 2) == Connection{0, PciePath::system});

  const auto parse_modified = [](const char* from, const char* to) {
    return parse_texts({replace_all(read_sample("nccl.xml"), from, to)});
  };
  CHECK(parse_modified("tclass=\"0x030200", "tclass=\"0x068000").gpus[0].switch_nvlinks == 12);
  CHECK(!parse_modified("target=\"0000:2a", "target=\"0000:17").connection(0, 1).nvlinks);
  CHECK(!parse_modified("<gpu dev=\"2\" sm=\"80\"/>", "").connection(0, 2).nvlinks);
  CHECK(!parse_modified("numaid=\"0", "numaid=\"-1").gpus[0].numa);
  CHECK(parse_modified(" class=\"0x030000\" vendor=\"0x1a03\"", "").findings.at(0).code ==
        "machine.incomplete");
  CHECK(machine.findings.empty());
  for (const Machine& part : {parse_modified("dev=\"2", "dev=\"3"), parse_modified("dev=\"0", "dev=\"3")}) {
    REQUIRE(part.findings.size() == 1);
    CHECK(part.findings[0].code == "machine.incomplete");
    CHECK(status_of(part.findings) == Status::unknown);
  }
}

TEST_CASE("output pasted from a terminal reads the same") {
  for (const char* name : samples) {
    const std::string text = read_sample(name);
    std::string utf16 = "\xff\xfe";
    for (const char c : text) utf16 += {c, '\0'};
    const std::string pasted[] = {
        replace_all(text, "\t", "   "),
        replace_all(text, "\t", "\u00a0 "),
        replace_all(text, "\n", "\r\n"),
        replace_all(text, "\n", "\n\n"),
        "    " + replace_all(text, "\n", "  \n    "),
        replace_all(replace_all(text, "\tGPU0", "\t\x1b[4mGPU0"), "\n", "\x1b[0m\n"),
        replace_all(replace_all(text, "\tGPU0", "\t[4mGPU0"), "ID\n", "ID\ufffd[0m\n"),
        "\x1b[01;32mops@node07\x1b[00m:~$ cat saved\n" + text + "ops@node07:~$ ",
        "GPU topology of node07:\n```\n" + text + "```\n",
        "\xef\xbb\xbf" + text.substr(0, text.size() - 1),
        utf16};
    const Machine clean = parse_texts({text});
    for (const std::string& variant : pasted) {
      INFO(variant);
      CHECK(parse_texts({variant}) == clean);
    }
  }
}

TEST_CASE("a file that is truncated at either end is rejected, or parses to the same machine") {
  for (const char* name : samples) {
    const std::string text = read_sample(name);
    const Machine complete = parse_texts({text});
    const std::size_t step = 1 + text.size() / 300;
    for (std::size_t at = 0; at < text.size(); at += step) {
      for (const std::string& part : {text.substr(0, at), text.substr(at)}) {
        INFO(part);
        if (catch_rejection({part}).code.empty()) CHECK(parse_texts({part}) == complete);
      }
    }
  }
  CHECK(catch_rejection({read_sample("p2p.txt") + read_sample("topo.txt").substr(100)}).code ==
        "machine.cut_off");
}

TEST_CASE("files of one node combine, in any order and in one paste") {
  std::vector<std::string> texts;
  std::ranges::transform(samples, std::back_inserter(texts), read_sample);
  const Machine machine = parse_texts(texts);
  const PhysicalDevice& gpu = machine.gpus[2];
  CHECK((gpu.numa == 1 && gpu.compute == Version{8} && gpu.memory == 80ULL << 30 && gpu.pci->bus == 0xca));
  CHECK(machine.connection(0, 1) == Connection{12, PciePath::one_switch, true});
  CHECK(machine.connection(2, 0) == Connection{0, PciePath::system, false});

  CHECK(parse_texts({texts[0] + "$ nvidia-smi topo -p2p r\n" + texts[1] + texts[2] + texts[3]}) == machine);
  std::ranges::reverse(texts);
  CHECK(parse_texts(texts) == machine);
  texts.push_back(to_snapshot(machine));
  CHECK(parse_texts(texts) == machine);
}

TEST_CASE("a snapshot keeps its GPU indices, and the tools' GPUs are matched to them") {
  const std::string snapshot =
      "gpus: [{pci: 'ca:00.0', free_memory: 1GiB}, {pci: '17:00.0'}, {pci: '2a:00.0', visible: false}]";
  const Machine machine = parse_texts(
      {read_sample("topo.txt"), replace_all(read_sample("smi.xml"), "C+G", "GPU is lost"), snapshot});
  CHECK((machine.gpus[0].numa == 1 && machine.gpus[0].free_memory == 1ULL << 30));
  CHECK(machine.gpus[0].uuid.starts_with("GPU-5e1d0002"));
  CHECK(machine.connection(1, 2).nvlinks == 12);
  CHECK(!machine.gpus[2].visible);
  CHECK(machine.findings.at(0).gpus == std::vector{2});
}

TEST_CASE("conflicting files are rejected with the reason") {
  const std::tuple<std::string, std::string, const char*> cases[] = {
      {read_sample("topo.txt"), make_uniform_matrix(2, "OK"),
       "the number of GPUs is `3` in file0, but `2` in file1"},
      {read_sample("topo.txt"), replace_all(read_sample("nccl.xml"), "numaid=\"1", "numaid=\"3"),
       "GPU 2's `numa` is `1` in file0, but `3`"},
      {read_sample("topo.txt"), replace_all(read_sample("topo.txt"), "NV12", "NV8"),
       "from GPU 0 to GPU 1, `nvlinks` is `12`"},
      {read_sample("smi.xml"), replace_all(read_sample("nccl.xml"), ":ca:", ":cc:"),
       "`pci` is `0000:ca:00.0`"},
      {"{gpus: 3, driver: 590.44}", read_sample("smi.xml"), "the node's `driver` is `590.44`"}};
  for (const auto& [first, second, reason] : cases) {
    const Finding finding = catch_rejection({first, second});
    INFO(finding.message);
    CHECK(finding.code == "machine.disagreement");
    CHECK(finding.message.find(reason) != std::string::npos);
  }
  CHECK(catch_rejection({"gpus: [{pci: '01:00.0'}, {}]", "gpus: [{}, {pci: '01:00.0'}]"}).code ==
        "machine.disagreement");
}

TEST_CASE("malformed input is rejected with its line number") {
  const std::string topo = read_sample("topo.txt");
  const std::string nccl = read_sample("nccl.xml");
  std::string deep = "<system><cpu>";
  for (int level = 0; level < 100; ++level) deep = deep + "<pci class='0x06'>";
  for (int level = 0; level < 100; ++level) deep += "</pci>";
  std::string wide;
  for (int gpu = 0; gpu <= max_gpus; ++gpu) wide += " GPU" + std::to_string(gpu);

  const std::tuple<std::string, const char*, int> cases[] = {
      {replace_all(topo, "NV12", "NV999"), "bad_value", 2},
      {replace_all(topo, "GPU2\tSYS", "GPU2\tOK"), "bad_value", 4},
      {replace_all(topo, "GPU2\tSYS", "GPU2\tPIX"), "contradiction", 1},
      {replace_all(topo, "16-31", "16-"), "bad_value", 4},
      {replace_all(topo, "SYS\tPXB", "\nSYS\tPXB"), "cut_off", 2},
      {replace_all(topo, "\tGPU1", ""), "cut_off", 1},
      {make_uniform_matrix(2, "OK") + "GPU2\tOK\tOK\n", "cut_off", 4},
      {wide, "too_large", 1},
      {deep + "</cpu></system>", "too_large", 1},
      {replace_all(nccl, "</gpu>", ""), "syntax", 12},
      {replace_all(nccl, "busid=\"0000:ca", "busid=\"zz"), "bad_value", 3},
      {replace_all(nccl, "count=\"12", "count=\"-1"), "bad_value", 11},
      {replace_all(nccl, "busid=\"0000:ca", "busid=\"0000:17"), "contradiction", 0},
      {replace_all(nccl, "numaid", "host_hash"), "contradiction", 8},
      {"<system>\n<cpu><pci busid='0:1.0'/></cpu></system>", "no_gpus", 2},
      {"<nvidia_smi_log></nvidia_smi_log>", "no_gpus", 1},
      {"$ nvidia-smi topo -m\nFailed to initialize NVML: Driver/library version mismatch\n", "no_gpus", 2},
      {"<html></html>", "unrecognized", 1},
      {"\n==============NVSMI LOG==============\n", "unrecognized", 2},
      {"gpus: [{numa: x}]", "bad_value", 1},
      {std::string(max_machine_bytes + 1, ' '), "too_large", 0}};
  for (const auto& [text, code, line] : cases) {
    const Finding finding = catch_rejection({text});
    INFO(text.substr(0, 400) << finding.message);
    CHECK(finding.code == std::string("machine.") + code);
    CHECK(finding.location.line == line);
    CHECK(finding.location.file == "file0");
  }
  CHECK_THROWS_AS(cli::read_machine({"no/such/file"}), Rejected);
}

TEST_CASE("the fuzz target accepts its seeds, alone and in pairs") {
  for (const char* name : samples) {
    for (const std::string& text : {read_sample(name), read_sample(name) + "%%" + read_sample("topo.txt")}) {
      CHECK_NOTHROW(LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(text.data()), text.size()));
    }
  }
}
