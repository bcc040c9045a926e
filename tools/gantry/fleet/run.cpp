#include "run.hpp"

#include "../output.hpp"
#include "collect.hpp"
#include "out_of_memory.hpp"
#include "views.hpp"

#include <cstdio>

namespace gantry::cli::fleet {
namespace {

/// Writes `text` to `path`. A write error becomes a finding of `fleet`: a warning if a node fails, so that
/// the exit status still reports the node. Returns whether the file was written.
bool save_output(const std::filesystem::path& path, std::string_view text, Fleet& fleet) {
  Findings errors = write_file(path, text);
  if (errors.empty()) return true;
  if (!fleet.get_hosts_with_status(Status::fail).empty()) {
    for (Finding& error : errors) error.severity = Severity::warning;
  }
  fleet.add(errors);
  return false;
}

/// The contents of each requested output.
struct RenderedOutputs {
  std::string html;
  std::string json;
  std::string text;  ///< For standard output, without `--json`.
};

RenderedOutputs render_outputs(const Fleet& fleet, const Options& options, Report report) {
  report.simulated = !fleet.get_simulated_hosts().empty();
  report.findings = fleet.get_findings();
  RenderedOutputs outputs;
  if (!options.html_path.empty()) outputs.html = to_html(fleet);
  if (options.json || !options.report.empty()) outputs.json = to_json(fleet, cli::to_json(report)) + "\n";
  if (!options.json)
    outputs.text = options.brief ? format_brief(report) + "\n" : to_text(fleet, supports_colour(stdout));
  return outputs;
}

/// Renders all outputs before it writes one, so that they agree if memory runs out while rendering.
Status publish_outputs(Fleet& fleet, const Options& options, const Report& report) {
  RenderedOutputs outputs = render_outputs(fleet, options, report);
  if (!options.html_path.empty() && !save_output(options.html_path, outputs.html, fleet))
    outputs = render_outputs(fleet, options, report);
  if (!options.report.empty() && !save_output(options.report, outputs.json, fleet))
    outputs = render_outputs(fleet, options, report);
  const Status status = fleet.get_status();  // It allocates, and a failure after `fwrite` would print twice.
  const std::string& text = options.json ? outputs.json : outputs.text;
  std::fwrite(text.data(), 1, text.size(), stdout);
  return status;
}

}  // namespace

Status run(const Options& options, const Report& report) {
  const auto publish = [&](Fleet& fleet) { return publish_outputs(fleet, options, report); };
  OutOfMemoryGuard guard{std::ref(publish)};
  Collected collected = collect(options.fleet);
  Fleet fleet = evaluate_fleet(std::move(collected), options.fleet, std::time(nullptr));
  guard.record_failures(fleet);
  return publish(fleet);
}

}  // namespace gantry::cli::fleet
