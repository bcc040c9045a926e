#pragma once

#include "hal/cuda/context.hpp"
#include "hal/hal.hpp"

namespace gantry::hal::cuda {

/// A module as a `CUlibrary`, which is independent of contexts.
class Library final : public Module {
 public:
  Library(const Context& context, const void* image);

  /// Loads it into `context` now. The driver would otherwise load it lazily, at the first launch.
  void load(const Context& context) const;
  /// Null if it has no kernel called `name`.
  CUkernel find_kernel(const Context& context, const char* name) const;

 private:
  /// Like `Context::check`, and appends the first line of the JIT error log.
  void check(const Context& context, CUresult result) const;

  // The driver compiles lazily for each context, so these three must outlive `handle_`.
  std::array<char, 1024> log_{};
  std::array<CUjit_option, 2> options_{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values_{log_.data(), reinterpret_cast<void*>(log_.size() - 1)};
  std::unique_ptr<CUlib_st, decltype(Driver::cuLibraryUnload)> handle_;
};

}  // namespace gantry::hal::cuda
