#pragma once

#include <gantry/detail/standard.hpp>

#include <cstdint>
#include <memory>

namespace gantry::detail {

class TimelineState;

/// A value on a timeline. With a null `timeline` it is already reached.
struct Point {
  std::shared_ptr<TimelineState> timeline;
  std::uint64_t value = 0;
};

/// Wraps a callable that may be move-only, for `std::function`.
template <class Callable>
auto make_copyable(Callable callable) {
  return [shared = std::make_shared<Callable>(std::move(callable))](auto&... arguments) {
    return (*shared)(arguments...);
  };
}

}  // namespace gantry::detail
