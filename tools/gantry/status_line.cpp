#include "status_line.hpp"

#include <gantry/text.hpp>

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace gantry::cli {

StatusLine::StatusLine(bool is_enabled) {
  const char* terminal = std::getenv("TERM");
  is_enabled_ =
      is_enabled && isatty(STDERR_FILENO) == 1 && terminal != nullptr && std::string_view(terminal) != "dumb";
}

void StatusLine::show(const std::string& text) {
  if (!is_enabled_ || text == shown_) return;
  shown_ = text;
  // A line that wraps cannot be erased.
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  std::fprintf(stderr, "\r\033[K%.*s", (size.ws_col > 0 ? size.ws_col : 80) - 1, escape(text).c_str());
}

}  // namespace gantry::cli
