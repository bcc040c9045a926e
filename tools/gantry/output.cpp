#include "output.hpp"

#include "exit_status.hpp"

#include <gantry/text.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <format>

namespace gantry::cli {
namespace {

namespace fs = std::filesystem;

std::error_code write_all(const fs::path& path, const char* mode, std::string_view text) {
  std::FILE* file = std::fopen(path.c_str(), mode);
  // `fsync` fails with EINVAL on a pipe or a device.
  const bool written = file && std::fwrite(text.data(), 1, text.size(), file) == text.size() &&
                       std::fflush(file) == 0 && (fsync(fileno(file)) == 0 || errno == EINVAL);
  if (file && std::fclose(file) == 0 && written) return {};
  return {errno, std::generic_category()};
}

std::error_code replace_file(const fs::path& path, std::string_view text) {
  std::error_code error;
  if (fs::is_other(path, error)) return write_all(path, "w", text);  // Never rename over a pipe or a device.
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) return error;
  const fs::path temporary =
      std::format("{}.{}.{}.tmp", target.string(), getpid(), Clock::now().time_since_epoch().count());
  error = write_all(temporary, "wx", text);
  if (!error) fs::rename(temporary, target, error);
  if (error) std::remove(temporary.c_str());
  return error;
}

}  // namespace

std::string format_brief(const Report& report) {
  constexpr std::size_t max_message_length = 160;
  const Status status = report.status();
  const bool is_simulated = report.simulated && (report.command == "check" || report.command == "fleet");
  const char* suffix = is_simulated ? " (simulated)" : "";
  if (report.findings.empty()) return to_string(status) + suffix;
  if (!report.drain_reason.empty())
    return std::format("{}: {}{}", to_string(status), report.drain_reason, suffix);
  const Finding& decisive = get_decisive_finding(report.findings, report.strict);
  std::string message = escape(decisive.message);
  if (message.size() > max_message_length) message = escape(message.substr(0, max_message_length)) + "...";
  const std::size_t other_count = report.findings.size() - 1;
  return std::format("{}: {}: {}{}{}", to_string(status), escape(decisive.code), message,
                     other_count > 0 ? std::format(" (+{} more)", other_count) : "", suffix);
}

bool supports_colour(std::FILE* stream) { return isatty(fileno(stream)) == 1 && !std::getenv("NO_COLOR"); }

Findings write_file(const fs::path& path, std::string_view text) {
  const std::error_code error = replace_file(path, text);
  if (!error) return {};
  return {{.severity = Severity::invalid,
           .code = "command.unwritable",
           .message = "the file cannot be written: " + error.message(),
           .hint = "Check that its directory exists, is writable and has free space.",
           .location = {.file = path.string()}}};
}

}  // namespace gantry::cli
