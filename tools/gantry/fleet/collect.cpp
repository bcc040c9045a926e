#include "collect.hpp"

#include <gantry/text.hpp>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <format>

namespace gantry::cli::fleet {
namespace {

using Deadline = std::chrono::steady_clock::time_point;

/// A file, a pipe or standard input. Unlike `read_file`, it returns the partial contents on a timeout.
class InputSource {
 public:
  explicit InputSource(const std::string& path)
      : name_(path == "-" ? "<stdin>" : path),
        descriptor_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    if (descriptor_ < 0) throw_unreadable();
  }
  InputSource(const InputSource&) = delete;
  InputSource& operator=(const InputSource&) = delete;
  ~InputSource() { close(descriptor_); }

  const std::string& name() const { return name_; }

  std::string read_until(const std::optional<Deadline>& deadline, Findings& findings) const {
    struct stat status{};
    fstat(descriptor_, &status);
    check_size(static_cast<std::size_t>(status.st_size));
    std::string bytes;
    bytes.reserve(static_cast<std::size_t>(status.st_size));
    std::array<char, 65536> buffer{};
    while (S_ISREG(status.st_mode) || wait_until_readable(deadline)) {
      const ssize_t read_count = read(descriptor_, buffer.data(), buffer.size());
      if (read_count == 0) return bytes;
      if (read_count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      if (read_count < 0) throw_unreadable();
      check_size(bytes.size() + static_cast<std::size_t>(read_count));
      bytes.append(buffer.data(), static_cast<std::size_t>(read_count));
    }
    findings.push_back({Severity::unknown, "command.timeout", "timed out while reading " + quote(name_),
                        "Raise `--timeout`. `--hosts` shows which nodes have not reported."});
    return bytes;
  }

 private:
  bool wait_until_readable(const std::optional<Deadline>& deadline) const {
    using std::chrono::milliseconds;
    while (true) {
      const milliseconds remaining =
          deadline ? ceil<milliseconds>(*deadline - Deadline::clock::now()) : milliseconds{-1};
      if (deadline && remaining.count() <= 0) return false;
      pollfd request{descriptor_, POLLIN};
      if (poll(&request, 1, static_cast<int>(remaining.count())) > 0) return true;
    }
  }

  void check_size(std::size_t bytes) const {
    constexpr std::size_t max_bytes = std::size_t{1} << 30;
    if (bytes <= max_bytes) return;
    throw Rejected({{Severity::invalid, "fleet.too_large",
                     std::format("{} is larger than {}", quote(name_), format_bytes(max_bytes)),
                     "Check that this is the right file, or split it."}});
  }

  [[noreturn]] void throw_unreadable() const {
    const std::string cause = std::generic_category().message(errno);
    throw Rejected({{Severity::invalid, "fleet.unreadable", quote(name_) + " cannot be read: " + cause,
                     "Name files of reports, such as `reports/*.json`, or `-` for standard input."}});
  }

  std::string name_;
  int descriptor_;
};

}  // namespace

Collected collect(const Request& request) {
  std::optional<Deadline> deadline;
  if (request.timeout) deadline = Deadline::clock::now() + ceil<Deadline::duration>(*request.timeout);
  Collected collected;
  for (const std::string& path : request.inputs) {
    try {
      const InputSource source{path};
      const std::string text = plain_text(source.read_until(deadline, collected.findings));
      scan_reports(source.name(), text, collected);
    } catch (const Rejected& rejected) {
      collected.findings.push_back(rejected.findings().front());
    }
  }
  return collected;
}

}  // namespace gantry::cli::fleet
