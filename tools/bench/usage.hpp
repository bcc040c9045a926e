#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <system_error>

namespace gantry::bench {

struct ResourceUsage {
  double wall_ms = 0;
  double cpu_ms = 0;
  double peak_mib = 0;
  int exit_code = 0;
};

/// Runs `body` in a child process. This keeps the parent small, since a child inherits its peak RSS.
inline ResourceUsage run_in_child(const std::function<int()>& body) {
  const auto start = std::chrono::steady_clock::now();
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = 0;
  rusage usage{};
  if (child < 0 || wait4(child, &status, 0, &usage) < 0)
    throw std::system_error(errno, std::generic_category());
  const auto to_milliseconds = [](const timeval& time) {
    return 1e3 * static_cast<double>(time.tv_sec) + 1e-3 * static_cast<double>(time.tv_usec);
  };
  return {std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count(),
          to_milliseconds(usage.ru_utime) + to_milliseconds(usage.ru_stime),
          static_cast<double>(usage.ru_maxrss) / 1024, WIFEXITED(status) ? WEXITSTATUS(status) : -1};
}

/// Returns the text of a table's Result column.
inline const char* format_result(bool is_correct, bool is_within_limits) {
  if (!is_correct) return "WRONG";
  return is_within_limits ? "ok" : "OVER";
}

}  // namespace gantry::bench
