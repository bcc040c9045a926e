#include "samples.hpp"
#include "tools/gantry/fleet/pieces.hpp"

#include <algorithm>
#include <random>

namespace gantry::cli::fleet::test {
namespace {

const std::string three_reports = to_json_lines({{"n1"}, make_failing({"n2"}), {"n3"}});

/// Interleaves the pieces of the tasks' lines as srun does.
std::string interleave_like_srun(std::vector<std::string> tasks, bool label, unsigned seed) {
  std::mt19937 random{seed};
  std::string out;
  while (std::ranges::any_of(tasks, [](const std::string& task) { return !task.empty(); })) {
    const std::size_t task = random() % tasks.size();
    const std::string piece = tasks[task].substr(0, std::min(piece_bytes - 1, tasks[task].find('\n')) + 1);
    tasks[task].erase(0, piece.size());
    if (piece.empty()) continue;
    out += label ? std::format("{:2}: {}{}", task, piece, piece.ends_with('\n') ? "" : "\n") : piece;
  }
  return out;
}

std::vector<std::string> make_twelve_tasks(bool listed) {
  std::vector<std::string> tasks;
  for (int node = 1; node <= 12; ++node) {
    const SampleReport report{.host = std::format("n{}", node)};
    const std::string json = (node == 5 ? make_failing(report) : report).to_json();
    tasks.push_back((listed ? add_piece_checksums(json) : json) + "\n");
  }
  return tasks;
}

}  // namespace

TEST_CASE("reports are parsed in any layout") {
  const std::string pretty = replace_all(replace_all(three_reports, ",\"", ",\n  \""), "{", "{\n  ");
  const auto add_prefix = [](const std::string& text, const std::string& prefix) {
    return prefix + replace_all(text.substr(0, text.size() - 1), "\n", "\n" + prefix);
  };
  std::string utf16 = "\xff\xfe";
  for (const char c : three_reports) utf16 += {c, '\0'};
  for (const std::string& text :
       {three_reports, pretty, utf16, replace_all(three_reports, "\n", "\r\n"),
        replace_all(three_reports, "\n", ""), replace_all(three_reports, "\n", "\n\n \n"),
        add_prefix(three_reports, "\xef\xbb\xbf"), add_prefix(three_reports, "12: "),
        add_prefix(pretty, "gpu-7.lan: "), add_prefix(three_reports, "Jan  2 16:00:00 n gantry[88]: "),
        add_prefix(three_reports, "[1,0]<stdout>:"),
        "[\n" + replace_all(three_reports, "}\n{", "},\n{") + "]\n"}) {
    CAPTURE(text.substr(0, 60));
    const Fleet fleet = evaluate_text(text);
    CHECK(format_status(fleet) == "fail link.corrupt=n2");
    CHECK(get_passing_hosts(fleet) == "n[1,3]");
  }
}

TEST_CASE("reports that srun interleaved are reassembled") {
  for (unsigned seed = 0; seed < 4; ++seed) {
    for (const auto& [listed, label] : {std::pair{true, false}, {true, true}, {false, true}}) {
      CAPTURE(seed, listed, label);
      const Fleet fleet = evaluate_text(interleave_like_srun(make_twelve_tasks(listed), label, seed));
      CHECK(format_status(fleet) == "fail link.corrupt=n5");
      CHECK(get_passing_hosts(fleet) == "n[1-4,6-12]");
    }
  }
}

TEST_CASE("a task that dies in the middle of its report does not affect the other reports") {
  std::vector<std::string> tasks = make_twelve_tasks(true);
  // Its timestamp is unique, so no other report has its missing piece.
  tasks[2] = add_piece_checksums(SampleReport{.host = "n3", .time = "2027-01-02T16:00:03Z"}.to_json());
  tasks[2].resize(3 * piece_bytes);
  tasks.emplace_back("srun: error: n3: task 2: Killed\n");
  for (unsigned seed = 0; seed < 4; ++seed) {
    const Fleet fleet =
        evaluate_text(interleave_like_srun(tasks, false, seed), {.hosts = expand_hosts("n[1-12]")});
    CHECK(get_passing_hosts(fleet) == "n[1-2,4,6-12]");
    CHECK(fleet.get_hosts_with_status(Status::unknown) == std::vector<std::string>{"n3"});
  }
}

TEST_CASE("interleaved reports that cannot be separated never pass") {
  std::vector<std::string> tasks = make_twelve_tasks(false);
  tasks.erase(tasks.begin() + 4);
  CHECK(evaluate_text(interleave_like_srun(tasks, false, 1)).get_status() == Status::unknown);
}

TEST_CASE("an object of any length is joined from its listed pieces") {
  for (std::size_t size = 2 * piece_bytes - 60; size < 2 * piece_bytes + 2; ++size) {
    const std::string object = R"({"a":")" + std::string(size - 8, 'x') + "\"}";
    const std::string listed = add_piece_checksums(object);
    REQUIRE(listed.ends_with("\"," + object.substr(1)));
    std::vector<Piece> pieces;
    for (std::size_t at = 0; at < listed.size(); at += piece_bytes)
      pieces.insert(pieces.begin(), {std::string_view{listed}.substr(at, piece_bytes)});
    std::string joined;
    join_pieces(pieces, [&](std::string_view text, int) { joined = text; });
    CHECK(joined == listed);
    CHECK(pieces.empty());
  }
  const std::string huge = R"({"a":")" + std::string(100 * piece_bytes, 'x') + "\"}";
  CHECK(add_piece_checksums(huge) == huge);
}

TEST_CASE("a report that was edited after its checksums were computed is still parsed") {
  const std::string listed = add_piece_checksums(SampleReport{"n1"}.to_json()) + "\n";
  const std::string edited = replace_all(listed, "\"n1\"", "\"n2\"");
  for (const std::string& text : {listed + edited, edited + listed}) {
    CHECK(format_status(evaluate_text(text)) == "pass");
    CHECK(get_passing_hosts(evaluate_text(text)) == "n[1-2]");
  }
}

TEST_CASE("a report truncated at any offset is reported, and does not affect the others") {
  const std::string complete = SampleReport{"cut"}.to_json();
  const std::string others = to_json_lines({{"n2"}});
  for (std::size_t length = 1; length < complete.size(); length += length < 130 ? 3 : 997) {
    for (const char* end : {"\n", ""}) {
      CAPTURE(length, end);
      const Fleet fleet = evaluate_text(complete.substr(0, length) + end + others);
      CHECK(fleet.get_status() == Status::unknown);
      CHECK(get_passing_hosts(fleet) == "n2");
    }
  }
  CHECK(format_status(evaluate_text(others + complete.substr(0, complete.size() - 1),
                                    {.hosts = {"n2", "cut"}})) == "unknown fleet.cut_off=cut fleet.damaged=");
}

TEST_CASE("a report of another version, or with a field of the wrong type, makes its node unknown") {
  const std::string complete = SampleReport{"n1"}.to_json();
  for (const auto& [from, to] : {std::pair{"\"version\":1", "\"version\":2"},
                                 {"\"pass\"", "\"fine\""},
                                 {"\"findings\":[]", "\"findings\":7"},
                                 {"\"gpu\":0", "\"gpu\":1e99"},
                                 {"55.125", "-1"},
                                 {"55.125", "1e999"},
                                 {"false", "\"no\""}}) {
    CHECK(format_status(evaluate_text(replace_all(complete, from, to))) ==
          "unknown fleet.cut_off=n1 fleet.damaged=");
  }
}

TEST_CASE("a non-report line is unknown, unless the host list shows that no node is missing") {
  for (const std::string& line :
       {std::string{"srun: error: n9: task 8: Killed"}, std::string{R"({"a": {"b": 1}})"},
        std::string{"pass"}, SampleReport{.command = "discover"}.to_json()}) {
    const std::string text = to_json_lines({{"n1"}}) + line + "\n" + to_json_lines({{"n2"}});
    const Fleet fleet = evaluate_text(text);
    CHECK(format_status(fleet) == "unknown fleet.foreign=");
    CHECK(fleet.causes[0].variants[0].message.starts_with("in:2: "));
    CHECK(get_passing_hosts(fleet) == "n[1-2]");
    CHECK(format_status(evaluate_text(text, {.hosts = {"n1", "n2"}})) == "pass fleet.foreign=");
  }
}

TEST_CASE("input without a report does not pass") {
  CHECK(format_status(evaluate_text("")) == "unknown fleet.foreign= fleet.no_reports=");
  CHECK(format_status(evaluate_text("[]")) == "unknown fleet.no_reports=");
  CHECK(format_status(evaluate_text(std::string(5000, '{'))) == "unknown fleet.damaged= fleet.no_reports=");
}

}  // namespace gantry::cli::fleet::test
