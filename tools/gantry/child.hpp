#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace gantry::cli {

using Clock = std::chrono::steady_clock;

/// Receives one line, without its newline.
using LineSink = std::function<void(std::string_view)>;

/// Called for each of the child's heartbeats, in order with its lines, with the `elapsed` running time. A
/// suspended or starved child sends none, so that time does not count. Returning false kills the child.
using HeartbeatHandler = std::function<bool(Clock::duration elapsed)>;

struct ChildExit {
  enum class Kind { finished, timed_out, died, stopped, interrupted };

  Kind kind = Kind::finished;
  std::string cause;  ///< The signal name or exit status.
  int signal = 0;     ///< SIGINT or SIGTERM, if that interrupted this process.
};

/// Runs `body` in a forked child, and passes each line that it sends, from any thread, to `receive`. Returns
/// soon after `deadline` even if the child cannot be killed. The child is killed when its parent exits, and
/// its standard output goes to standard error. Call this before starting any thread.
ChildExit run_in_child(const std::function<void(const LineSink&)>& body, Clock::time_point deadline,
                       const LineSink& receive, const HeartbeatHandler& on_heartbeat = {});

}  // namespace gantry::cli
