#pragma once

#include "hal/hal.hpp"
#include "kernels/builtin.hpp"
#include "kernels/probe.hpp"

namespace gantry::detail {

/// Throws `errc::invalid_argument` if `shape` exceeds the limits of CUDA or of `function`.
void validate_shape(const Shape& shape, const hal::Function& function);

/// Builds the `hal::Launch` of a command for one device, which must outlive it. Not thread-safe.
class LaunchBuilder {
 public:
  explicit LaunchBuilder(hal::Device& device);

  /// Throws if the device cannot run the kernel, or not with the command's shape.
  hal::Launch make_kernel_launch(const LaunchCommand& command);

  hal::Launch make_fill_launch(const Region& to, const std::array<std::byte, 16>& pattern) const;
  hal::Launch make_copy_launch(const kernels::CopyRows& rows) const;
  hal::Launch make_copy_launch(const kernels::CopyPieces& pieces) const;
  hal::Launch make_probe_launch(const kernels::Probe& probe) const;

 private:
  static constexpr int function_cache_bits = 6;

  struct CachedFunction {
    KernelCode code;
    LaunchMode mode;
    const hal::Function* function = nullptr;
    Shape valid_shape{0, 0};  ///< The last shape that passed `find_mode_violation`.
  };

  /// Why `shape` is invalid for a cluster or cooperative launch. Empty if it is valid.
  std::string find_mode_violation(const Shape& shape, CachedFunction& cached);

  template <class PackedArguments>
  hal::Launch make_builtin_launch(hal::Builtin kernel, std::size_t thread_count,
                                  const PackedArguments& arguments) const;

  hal::Device& device_;
  std::size_t max_builtin_blocks_;
  /// Direct-mapped, so that a repeated launch does not take the device's lock.
  std::array<CachedFunction, 1 << function_cache_bits> function_cache_{};
};

}  // namespace gantry::detail
