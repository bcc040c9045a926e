#pragma once

#include <string>

namespace gantry::cli {

/// A progress line on standard error, overwritten in place and erased on destruction. Shown only on a
/// terminal.
class StatusLine {
 public:
  explicit StatusLine(bool is_enabled);
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { show(""); }

  void show(const std::string& text);

 private:
  bool is_enabled_;
  std::string shown_;
};

}  // namespace gantry::cli
