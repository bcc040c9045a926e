#pragma once

#include "hal/cuda/child_launch_probe.hpp"
#include "hal/cuda/library.hpp"

#include <atomic>
#include <map>
#include <mutex>

namespace gantry::hal::cuda {

struct CudaFunction final : Function {
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;  ///< In the primary context.
};

/// The `extra` option of a launch, which passes all arguments as one block.
class PackedArguments {
 public:
  PackedArguments(const void* data, std::size_t size) : size_(size) { options_[1] = const_cast<void*>(data); }
  PackedArguments(const PackedArguments&) = delete;
  PackedArguments& operator=(const PackedArguments&) = delete;

  void** get() { return size_ == 0 ? nullptr : options_; }

 private:
  std::size_t size_;
  void* options_[5] = {CU_LAUNCH_PARAM_BUFFER_POINTER, nullptr, CU_LAUNCH_PARAM_BUFFER_SIZE, &size_,
                       CU_LAUNCH_PARAM_END};
};

struct ParameterLayout {
  std::vector<std::size_t> sizes;
  std::size_t total_size = 0;  ///< With padding between parameters.
};

ParameterLayout get_parameter_layout(const Driver& driver, CUkernel kernel);

/// The kernels and modules loaded on one GPU.
class Kernels {
 public:
  explicit Kernels(const Context& context);

  const CudaFunction& load_function(const detail::KernelCode& code, detail::LaunchMode mode = {});
  const CudaFunction& get_builtin(Builtin kernel) const {
    return *builtins_.at(static_cast<std::size_t>(kernel));
  }
  const CudaFunction& get_marker_function() const { return *marker_function_; }
  /// Whether graphs support programmatic dependent launch: a kernel waits on the GPU for its predecessor.
  bool has_programmatic_edges() const { return has_programmatic_edges_; }
  bool is_loading() const { return load_count_ > 0; }
  std::size_t get_max_shared() const { return max_shared_; }

  std::uint64_t get_blocks_per_multiprocessor(const CudaFunction& function, Extent block,
                                              std::size_t shared) const;
  /// The maximum number of co-resident blocks, in whole clusters, on the SMs of `stream`.
  std::uint64_t get_clustered_block_count(const CudaFunction& function, Extent block, std::size_t shared,
                                          CUstream stream) const;
  /// Uses `cuLaunchKernelEx`, for a function that is cooperative or has clusters.
  void launch_with_attributes(const Launch& launch, CUstream stream) const;

  void load_module(const std::shared_ptr<Library>& module);
  std::optional<Device::ModuleKernel> find_kernel(const std::string& name, const Module* module);

 private:
  const CudaFunction* load_builtin(const char* name);
  CudaFunction load_kernel(CUkernel kernel, detail::LaunchMode mode);

  const Context& context_;
  int max_shared_;
  bool has_programmatic_edges_;
  std::atomic<int> load_count_ = 0;  ///< Loads in progress.
  /// Not held during a load, which may wait for a kernel that another thread has yet to launch.
  std::mutex mutex_;
  Library builtin_library_;
  std::vector<std::shared_ptr<Library>> modules_;
  /// Only with programmatic edges. It may refer to a module.
  std::optional<ChildLaunchProbe> child_launch_probe_;
  std::map<std::pair<const void*, std::uint32_t>, CudaFunction> functions_;  ///< By entry and mode.
  std::array<const CudaFunction*, 4> builtins_;
  const CudaFunction* marker_function_;
};

}  // namespace gantry::hal::cuda
