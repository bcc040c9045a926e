#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

namespace gantry::cli {
namespace {

using namespace std::chrono_literals;

/// Records SIGINT and SIGTERM during its lifetime, unless they are ignored.
class ScopedSignalHandlers {
 public:
  ScopedSignalHandlers() {
    received = 0;
    for (auto& [number, previous] : handlers_) {
      previous = std::signal(number, [](int caught) { received = caught; });
      if (previous == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  ScopedSignalHandlers(const ScopedSignalHandlers&) = delete;
  ScopedSignalHandlers& operator=(const ScopedSignalHandlers&) = delete;
  ~ScopedSignalHandlers() { restore(); }

  void restore() const {
    for (const auto& [number, previous] : handlers_) std::signal(number, previous);
  }

  static inline volatile std::sig_atomic_t received = 0;

 private:
  std::array<std::pair<int, void (*)(int)>, 2> handlers_{{{SIGINT, nullptr}, {SIGTERM, nullptr}}};
};

constexpr auto heartbeat_interval = 20ms;
constexpr char heartbeat_byte = '\x01';  // No line contains this byte, so it may arrive within one.

void start_heartbeat(int pipe) {
  try {
    std::thread([pipe] {
      do std::this_thread::sleep_for(heartbeat_interval);
      while (write(pipe, &heartbeat_byte, 1) == 1 || errno == EINTR);
    }).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the deadline still bounds the child.
  }
}

// The child sends an empty line on completion, to distinguish that from a library calling `exit(0)`.
[[noreturn]] void run_child_main(const std::function<void(const LineSink&)>& body, int pipe, pid_t parent,
                                 bool sends_heartbeats) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::FILE* out = fdopen(pipe, "w");
  if (getppid() != parent || !out) _exit(1);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const LineSink send = [out](std::string_view line) {
    const std::string terminated_line =
        std::string(line) + '\n';  // One write, so that threads do not interleave.
    std::fwrite(terminated_line.data(), 1, terminated_line.size(), out);
    std::fflush(out);
  };
  if (sends_heartbeats) start_heartbeat(pipe);
  body(send);
  send("");
  _exit(0);
}

ChildExit::Kind read_lines(int pipe, Clock::time_point deadline, const LineSink& receive,
                           const HeartbeatHandler& on_heartbeat) {
  std::string line;
  std::array<char, 65536> buffer{};
  while (ScopedSignalHandlers::received == 0) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return ChildExit::Kind::timed_out;
    // Bounded, since a signal may arrive just before the call.
    const auto wait =
        std::chrono::ceil<std::chrono::milliseconds>(std::min<Clock::duration>(deadline - now, 50ms));
    pollfd readable{.fd = pipe, .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(wait.count())) <= 0) continue;
    const ssize_t count = read(pipe, buffer.data(), buffer.size());
    if (count <= 0) return ChildExit::Kind::died;
    for (const char c : std::string_view{buffer.data(), static_cast<std::size_t>(count)}) {
      if (c == heartbeat_byte) {
        if (!on_heartbeat(heartbeat_interval)) return ChildExit::Kind::stopped;
      } else if (c != '\n') {
        line += c;
      } else if (line.empty()) {
        return ChildExit::Kind::finished;
      } else {
        receive(std::exchange(line, {}));
      }
    }
  }
  return ChildExit::Kind::interrupted;
}

/// Kills `child` and describes its exit. Its GPUs count as busy until it exits, so this waits for the
/// driver's cleanup. A child that stays blocked in the kernel is not reaped.
std::string reap_child(pid_t child, Clock::time_point deadline) {
  kill(child, SIGKILL);
  int status = 0;
  const auto limit = std::clamp<Clock::time_point>(deadline, Clock::now() + 500ms, Clock::now() + 3s);
  while (waitpid(child, &status, WNOHANG) == 0 && Clock::now() < limit) std::this_thread::sleep_for(200us);
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : "exit status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace

ChildExit run_in_child(const std::function<void(const LineSink&)>& body, Clock::time_point deadline,
                       const LineSink& receive, const HeartbeatHandler& on_heartbeat) {
  std::array<int, 2> pipe_fds{};
  if (pipe2(pipe_fds.data(), O_CLOEXEC) != 0)
    return {ChildExit::Kind::died, std::generic_category().message(errno)};
  const ScopedSignalHandlers signal_handlers;
  const pid_t parent = getpid();
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    signal_handlers.restore();
    run_child_main(body, pipe_fds[1], parent, on_heartbeat != nullptr);
  }
  ChildExit child_exit{ChildExit::Kind::died, std::generic_category().message(errno)};
  close(pipe_fds[1]);
  if (child > 0)
    child_exit = {read_lines(pipe_fds[0], deadline, receive, on_heartbeat), reap_child(child, deadline)};
  close(pipe_fds[0]);
  // The child may have received the signal too, and exited first.
  if (ScopedSignalHandlers::received != 0)
    return {ChildExit::Kind::interrupted, "", ScopedSignalHandlers::received};
  return child_exit;
}

}  // namespace gantry::cli
