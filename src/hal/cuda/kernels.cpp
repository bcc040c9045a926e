#include "hal/cuda/kernels.hpp"

#include "kernels/builtin.hpp"

#include <boost/core/demangle.hpp>

#include <algorithm>
#include <bit>
#include <format>

namespace gantry::hal::cuda {
namespace {

/// The largest cluster size that needs no opt-in.
constexpr std::uint32_t max_portable_cluster_size = 8;

/// A launch's shape and mode as a `CUlaunchConfig`.
class LaunchConfig {
 public:
  LaunchConfig(const Shape& shape, detail::LaunchMode mode, CUstream stream)
      : config_{shape.grid.x,
                shape.grid.y,
                shape.grid.z,
                shape.block.x,
                shape.block.y,
                shape.block.z,
                static_cast<unsigned>(shape.shared),
                stream,
                attributes_.data(),
                0} {
    if (mode.cooperative) add_attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    if (mode.get_cluster_block_count() > 0)
      add_attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {mode.cluster[0], mode.cluster[1],
                                                                         mode.cluster[2]};
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttributeValue& add_attribute(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_.at(config_.numAttrs++);
    attribute.id = id;
    return attribute.value;
  }

  std::array<CUlaunchAttribute, 2> attributes_{};
  CUlaunchConfig config_;
};

/// Increments a counter for its lifetime.
class ScopedIncrement {
 public:
  explicit ScopedIncrement(std::atomic<int>& counter) : counter_(counter) { ++counter_; }
  ScopedIncrement(const ScopedIncrement&) = delete;
  ScopedIncrement& operator=(const ScopedIncrement&) = delete;
  ~ScopedIncrement() { --counter_; }

 private:
  std::atomic<int>& counter_;
};

/// Given a `CUkernel` as a `CUfunction`, the driver uses the stream's context, which may be a green context.
CUfunction get_contextless_function(const CudaFunction& function) {
  return reinterpret_cast<CUfunction>(function.kernel);
}

}  // namespace

// The driver has no parameter count, so query until it rejects an index.
ParameterLayout get_parameter_layout(const Driver& driver, CUkernel kernel) {
  ParameterLayout layout;
  std::size_t offset = 0;
  std::size_t size = 0;
  while (driver.cuKernelGetParamInfo(kernel, layout.sizes.size(), &offset, &size) == CUDA_SUCCESS) {
    layout.sizes.push_back(size);
    layout.total_size = offset + size;
  }
  return layout;
}

// Loading a kernel may wait for running kernels, so the builtins are loaded before any runs.
Kernels::Kernels(const Context& context)
    : context_(context),
      max_shared_(context.get_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)),
      has_programmatic_edges_(context.get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9),
      builtin_library_(context, gantry_builtin_image),
      builtins_{load_builtin("gantry_fill"), load_builtin("gantry_copy_rows"),
                load_builtin("gantry_copy_pieces"), load_builtin("gantry_probe")},
      marker_function_(load_builtin("gantry_marker")) {
  if (has_programmatic_edges_) child_launch_probe_.emplace(context, *marker_function_);
}

const CudaFunction& Kernels::load_function(const detail::KernelCode& code, detail::LaunchMode mode) {
  if (code.entry == nullptr) {
    throw Error(errc::unsupported,
                "this portable kernel has no GPU code: launch it from a file that nvcc compiles");
  }
  const std::pair key{code.entry, std::bit_cast<std::uint32_t>(mode)};
  std::unique_lock lock(mutex_);
  if (const auto cached = functions_.find(key); cached != functions_.end()) return cached->second;
  lock.unlock();

  const ScopedIncrement loading(load_count_);
  const ScopedContext cu(context_);
  void* kernel = code.resolve ? code.resolve(code.entry) : const_cast<void*>(code.entry);
  if (kernel == nullptr) {
    throw Error(errc::unsupported,
                std::format("not a __global__ function with code for GPU {}", context_.ordinal()));
  }
  CudaFunction loaded = load_kernel(static_cast<CUkernel>(kernel), mode);
  lock.lock();
  return functions_.emplace(key, std::move(loaded)).first->second;
}

CudaFunction Kernels::load_kernel(CUkernel kernel, detail::LaunchMode mode) {
  constexpr const char* action = "load a kernel";
  const ScopedContext cu(context_);
  CudaFunction loaded;
  loaded.kernel = kernel;
  context_.check(cu->cuKernelGetFunction(&loaded.function, kernel), action);
  context_.check(cu->cuFuncLoad(loaded.function), action);

  const auto get_attribute = [&](CUfunction_attribute attribute_id) {
    int value = 0;
    context_.check(cu->cuFuncGetAttribute(&value, attribute_id, loaded.function), action);
    return value;
  };
  const char* name = nullptr;
  context_.check(cu->cuFuncGetName(&name, loaded.function), action);
  loaded.name = boost::core::demangle(name);
  loaded.max_threads = get_attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);

  const auto set_attribute = [&](CUfunction_attribute attribute_id, int value) {
    context_.check(cu->cuKernelSetAttribute(attribute_id, value, kernel, context_.device()), action);
  };
  set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                max_shared_ - get_attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
  loaded.max_shared = get_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);

  // A compile-time cluster size overrides that of the launch.
  if (const int width = get_attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH); width > 0) {
    mode.cluster = {static_cast<std::uint8_t>(width),
                    static_cast<std::uint8_t>(get_attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)),
                    static_cast<std::uint8_t>(get_attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH))};
  }
  if (mode.get_cluster_block_count() > 0 && context_.get_attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) == 0)
    throw Error(errc::unsupported, std::format("GPU {} has no clusters", context_.ordinal()));
  if (mode.cooperative && context_.get_attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) == 0)
    throw Error(errc::unsupported, std::format("GPU {} has no cooperative launches", context_.ordinal()));
  if (mode.get_cluster_block_count() > max_portable_cluster_size)
    set_attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  loaded.mode = mode;
  // A marker waits with cudaGridDependencySynchronize, which is not documented to wait for child grids.
  loaded.is_batchable = mode == detail::LaunchMode{} &&
                        !(child_launch_probe_ && child_launch_probe_->may_launch_children(loaded));
  return loaded;
}

const CudaFunction* Kernels::load_builtin(const char* name) {
  return &load_function({builtin_library_.find_kernel(context_, name)});
}

std::uint64_t Kernels::get_blocks_per_multiprocessor(const CudaFunction& function, Extent block,
                                                     std::size_t shared) const {
  int blocks = 0;
  context_.check(ScopedContext(context_)->cuOccupancyMaxActiveBlocksPerMultiprocessor(
                     &blocks, function.function, static_cast<int>(block.count()), shared),
                 "compute a kernel's occupancy");
  return blocks;
}

std::uint64_t Kernels::get_clustered_block_count(const CudaFunction& function, Extent block,
                                                 std::size_t shared, CUstream stream) const {
  const auto& cluster = function.mode.cluster;
  const LaunchConfig config({{cluster[0], cluster[1], cluster[2]}, block, shared}, {cluster}, stream);
  int clusters = 0;
  const CUresult result = ScopedContext(context_)->cuOccupancyMaxActiveClusters(
      &clusters, get_contextless_function(function), config.get());
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
  context_.check(result, "compute a kernel's occupancy");
  return std::uint64_t{function.mode.get_cluster_block_count()} * clusters;
}

void Kernels::launch_with_attributes(const Launch& launch, CUstream stream) const {
  const auto& function = static_cast<const CudaFunction&>(*launch.function);
  const LaunchConfig config(launch.shape, function.mode, stream);
  PackedArguments arguments(launch.arguments.data(), launch.arguments.size());
  context_.check(ScopedContext(context_)->cuLaunchKernelEx(config.get(), get_contextless_function(function),
                                                           nullptr, arguments.get()),
                 "launch a kernel");
}

void Kernels::load_module(const std::shared_ptr<Library>& module) {
  const ScopedIncrement loading(load_count_);
  module->load(context_);
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(modules_, module) == 0) modules_.push_back(module);
}

std::optional<Device::ModuleKernel> Kernels::find_kernel(const std::string& name, const Module* module) {
  const ScopedContext cu(context_);
  const std::scoped_lock lock(mutex_);
  for (const auto& library : modules_) {
    CUkernel kernel =
        module == nullptr || module == library.get() ? library->find_kernel(context_, name.c_str()) : nullptr;
    if (kernel != nullptr)
      return Device::ModuleKernel{{kernel}, get_parameter_layout(context_.driver(), kernel).sizes};
  }
  return std::nullopt;
}

}  // namespace gantry::hal::cuda
