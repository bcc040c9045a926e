#pragma once

#include "sync/failure.hpp"

#include <atomic>
#include <cstdint>

namespace gantry::detail {

/// Detects that its owner was inherited through `fork`. The child has none of the owner's threads, any of its
/// locks may be held, and the driver is unusable, so the child must neither use nor destroy the owner.
class ForkGuard {
 public:
  /// Makes no system call.
  bool is_inherited() const { return generation_ != current_generation.load(std::memory_order_relaxed); }
  /// Throws the result of `make_fork_failure` if `is_inherited`.
  void require_same_process() const {
    if (is_inherited()) make_fork_failure()->raise();
  }
  /// Has the code `errc::closed`.
  static FailurePtr make_fork_failure();

 private:
  static std::atomic<std::uint32_t> current_generation;  ///< A child's is its parent's plus 1.
  static const int fork_handler_status;

  std::uint32_t generation_ = current_generation.load(std::memory_order_relaxed);
};

}  // namespace gantry::detail
