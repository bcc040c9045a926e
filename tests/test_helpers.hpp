#pragma once

#include <gantry/future.hpp>

#include <thread>

/// Returns the `Error` that `call` throws, or one with an empty code.
inline gantry::Error catch_error(const std::function<void()>& call) {
  try {
    call();
  } catch (const gantry::Error& error) {
    return error;
  }
  return {{}, "nothing was thrown"};
}

/// Returns the result of `future`, or `timed_out` after 30 s.
inline gantry::error_code wait_for_result(const gantry::Future& future) {
  gantry::error_code error;
  future.wait_for(std::chrono::seconds(30), error);
  return error;
}

/// Polls `condition` every millisecond. Returns false after 20,000 attempts.
inline bool wait_until(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 20'000;
       ++attempt, std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (condition()) return true;
  }
  return false;
}

inline bool contains_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
inline bool contains_text(const gantry::Error& error, std::string_view part) {
  return contains_text(error.what(), part);
}
