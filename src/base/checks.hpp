#pragma once

#include <gantry/error.hpp>

#include <format>
#include <source_location>

namespace gantry::detail {

/// Throws `errc::invalid_argument`. Write the message as `operation: parameter value, constraint`.
template <class First, class... Rest>
[[noreturn]] void throw_invalid_argument(std::format_string<First, Rest...> format, First&& first,
                                         Rest&&... rest) {
  throw Error(errc::invalid_argument,
              std::format(format, std::forward<First>(first), std::forward<Rest>(rest)...));
}

/// Prints the condition and its location to standard error, and aborts.
[[noreturn]] void fail_assertion(const char* condition,
                                 std::source_location location = std::source_location::current());

#ifdef GANTRY_ASSERTIONS
constexpr bool are_assertions_enabled = true;
#else
constexpr bool are_assertions_enabled = false;
#endif

}  // namespace gantry::detail

/// Checks an internal invariant, never the application's input. Only sanitizer builds evaluate `condition`.
#define GANTRY_ASSERT(condition)                                     \
  (!::gantry::detail::are_assertions_enabled || (condition) ? void() \
                                                            : ::gantry::detail::fail_assertion(#condition))
