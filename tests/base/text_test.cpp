#include "base/units.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace gantry;

TEST_CASE("quantities ignore case and a space, and an ambiguous one gets a hint") {
  CHECK(parse_bytes("64GiB").value == 64ULL << 30);
  CHECK(parse_bytes("1.5 gb").value == 1'500'000'000);
  CHECK(parse_bytes("0").value == 0);
  for (const char* text : {"", "8", "8G", "8Gi", "-1GiB", "1e3B", "1.5B", "99999TiB", "1.2.3GB", "nanB"}) {
    CHECK_FALSE(parse_bytes(text).value);
  }
  CHECK(parse_bytes("8G").hint == "Write `8GiB` for powers of 1024, or `8GB` for powers of 1000.");
  CHECK(parse_bytes("1,5GiB").hint == "A comma can be read two ways. Write `1.5GiB` or `15GiB`.");
  CHECK(parse_bandwidth("1.9 TB/s").value == 1.9e12);
  CHECK_FALSE(parse_bandwidth("48GB").value);
  CHECK_FALSE(parse_bandwidth("0GB/s").value);
  CHECK(parse_percent("12.5 %").value == 12.5);
  CHECK_FALSE(parse_percent("101%").value);
}

TEST_CASE("a bandwidth that may be in bits is rejected, whatever its prefix") {
  for (const char* unit : {"Kb/s", "Mb/s", "Gb/s", "gbps", "Gib/s", "Tb/S", " Gbps", "Gbit/s", "GBit/s"}) {
    CAPTURE(unit);
    const Parsed<double> parsed = parse_bandwidth(std::string{"8"} + unit);
    CHECK_FALSE(parsed.value);
    CHECK(parsed.hint.find("means bits") != std::string::npos);
  }
  CHECK(parse_bandwidth("1.6Tb/s").hint.ends_with(
      "`0.2TB/s` if you mean bits, or `1.6TB/s` if you mean bytes."));
  CHECK(parse_bandwidth("8Gbyte/s").hint == "Write it in bytes per second, as in `8GB/s`.");
  CHECK(parse_bandwidth("8gB/S").value == 8e9);
  CHECK(parse_bandwidth("8 gb/s").value == 8e9);
}

TEST_CASE("numbers, versions, addresses and lists") {
  CHECK(parse_integer("010") == 10);
  CHECK_FALSE(parse_integer("0x10"));
  CHECK(parse_boolean("Off") == false);
  CHECK(parse_version("580.65.06") == Version{580, 65, 6});
  CHECK_FALSE(parse_version("9."));
  CHECK(parse_pci_address("00000000:1B:00.0") == parse_pci_address("1b:00"));
  CHECK(to_string(*parse_pci_address("1:1B:02.3")) == "0001:1b:02.3");
  CHECK(format_index_list(*parse_index_list("8, 0-3,5", 9)) == "8,0-3,5");
  for (const char* text : {"", "-1", "3-2", "0-9", "1-2-3", "0-8,0"}) CHECK_FALSE(parse_index_list(text, 9));
  CHECK(format_bytes(81559ULL << 20) == "79.6GiB");
  CHECK(format_bandwidth(1.9e12) == "1.9TB/s");
  CHECK(nearest("conut", {"cache", "count"}) == "count");
  CHECK(nearest("memory", {"model", "min_memory"}) == "min_memory");
  CHECK_FALSE(nearest("zebra", {"cache", "count"}));
}

TEST_CASE("a finding is formatted like a compiler diagnostic, with user text escaped") {
  CHECK(to_string(
            Finding{Severity::invalid, "a.b", "no \x1b[2J", "Fix it.", {}, {"f.yaml", 14, 4, 2, "é: xy"}}) ==
        "error[a.b]: no \\x1b[2J\n  f.yaml:14:4\n  14 | é: xy\n     |    ^^\n  hint: Fix it.");
  CHECK(escape("é\n\xff\xc2\x9b") == "é\\n\\xff\\u009b");
  CHECK(status_of({{Severity::warning}}) == Status::pass);
  CHECK(status_of({{Severity::warning}, {Severity::unknown}}) == Status::unknown);
  CHECK(status_of({{Severity::error}, {Severity::unknown}}) == Status::fail);
  CHECK(status_of({{Severity::error}, {Severity::invalid}}) == Status::invalid);
}

TEST_CASE("reading a file is bounded") {
  CHECK_THROWS_AS(read_file("/dev/zero", 1000, "test"), Rejected);
  CHECK_THROWS_AS(read_file("tests", 1000, "test"), Rejected);
  CHECK(read_file("/dev/null", 0, "test").empty());
}
