#include "hal/cuda/gpu.hpp"

#include <format>

namespace gantry::hal::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Partition partition) : partition_(std::move(partition)) {}

  const Context& context() const { return partition_.gpu->context; }
  Properties get_properties() const override {
    return {partition_.multiprocessors, false, get_kernels().get_max_shared(),
            partition_.gpu->kernels.has_programmatic_edges()};
  }

  MemorySizes get_memory_sizes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    context().check(ScopedContext(context())->cuMemGetInfo(&free, &total), "report its memory");
    return {total, free};
  }

  std::vector<std::shared_ptr<Device>> split(int slices, int multiprocessors) override {
    constexpr const char* action = "create a green context";
    const ScopedContext cu(context());
    std::vector<std::shared_ptr<Device>> devices;
    for (CUdevResource& resource : split_sm_resource(slices, multiprocessors)) {
      CUdevResourceDesc description = nullptr;
      context().check(cu->cuDevResourceGenerateDesc(&description, &resource, 1), action);
      CUgreenCtx green = nullptr;
      context().check(
          cu->cuGreenCtxCreate(&green, description, context().device(), CU_GREEN_CTX_DEFAULT_STREAM), action);
      Partition slice{
          partition_.gpu, {green, cu->cuGreenCtxDestroy}, nullptr, static_cast<int>(resource.sm.smCount)};
      context().check(cu->cuCtxFromGreenCtx(&slice.green_context, green), action);
      devices.push_back(make_device(std::move(slice)));
    }
    return devices;
  }

  void make_current_on_thread() override {
    context().driver().cuCtxSetCurrent(context().handle());
    relax_capture_mode(context().driver());
  }

  std::unique_ptr<Stream> create_stream(Priority priority, std::function<void()>) override {
    return make_stream(partition_, priority);
  }
  std::unique_ptr<Event> create_event() override { return make_event(partition_.gpu); }
  std::shared_ptr<Heap> create_heap(MemoryKind kind, std::uint64_t limit) override {
    return make_heap(partition_.gpu, kind, limit);
  }

  const Function& load_function(const detail::KernelCode& code, detail::LaunchMode mode) override {
    return get_kernels().load_function(code, mode);
  }
  bool is_loading_code() const override { return get_kernels().is_loading(); }
  const Function& get_builtin(Builtin kernel) override { return get_kernels().get_builtin(kernel); }
  detail::KernelCode get_builtin_code(Builtin kernel) override {
    return {get_kernels().get_builtin(kernel).kernel};
  }

  std::uint64_t get_resident_block_count(const Function& function, Extent block,
                                         std::size_t shared) override {
    const auto& loaded = static_cast<const CudaFunction&>(function);
    if (function.mode.get_cluster_block_count() == 0)
      return get_kernels().get_blocks_per_multiprocessor(loaded, block, shared) * partition_.multiprocessors;
    // The driver infers the set of SMs from a stream.
    return get_kernels().get_clustered_block_count(loaded, block, shared,
                                                   create_stream(Priority::normal, {})->get_cuda_stream());
  }

  std::shared_ptr<Module> read_module(const std::string& image) override {
    return std::make_shared<Library>(context(), image.c_str());  // PTX needs the final NUL.
  }
  void load_module(const std::shared_ptr<Module>& module) override {
    get_kernels().load_module(std::static_pointer_cast<Library>(module));
  }
  std::optional<ModuleKernel> find_kernel(const std::string& name, const Module* module) override {
    return get_kernels().find_kernel(name, module);
  }

  ContextSettings get_settings() const override { return read_settings(context()); }
  void apply_settings(const ContextSettings& settings) override { write_settings(context(), settings); }

  bool set_peer_access(const Device& peer, bool enable) override {
    const ScopedContext cu(context());
    CUcontext peer_context = get_context(peer).handle();
    const CUresult result =
        enable ? cu->cuCtxEnablePeerAccess(peer_context, 0) : cu->cuCtxDisablePeerAccess(peer_context);
    if (result == (enable ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED))
      return false;
    context().check(result, "change its peer access");
    return true;
  }

  bool is_capturing(CudaStream stream) const override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    context().check(ScopedContext(context())->cuStreamIsCapturing(stream, &status),
                    "query a stream's capture");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

 private:
  Kernels& get_kernels() const { return partition_.gpu->kernels; }

  std::vector<CUdevResource> split_sm_resource(unsigned slices, unsigned sm_count) const {
    constexpr const char* action = "split its SMs";
    const Driver& cu = context().driver();
    CUdevResource all_sms{};
    context().check(cu.cuDeviceGetDevResource(context().device(), &all_sms, CU_DEV_RESOURCE_TYPE_SM), action);

    // Preserving SM co-scheduling may give too few slices; the fallback does not support large clusters.
    for (const unsigned flags : {0U, unsigned{CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}}) {
      std::vector<CUdevResource> resources(slices);
      unsigned group_count = slices;
      context().check(
          cu.cuDevSmResourceSplitByCount(resources.data(), &group_count, &all_sms, nullptr, flags, sm_count),
          action);
      if (group_count == slices) return resources;
    }
    throw Error(errc::unsupported, std::format("GPU {} cannot split its {} SMs into {} slices",
                                               context().ordinal(), all_sms.sm.smCount, slices));
  }

  Partition partition_;
};

}  // namespace

std::shared_ptr<Device> make_device(Partition partition) {
  return std::make_shared<CudaDevice>(std::move(partition));
}

const Context& get_context(const Device& device) { return static_cast<const CudaDevice&>(device).context(); }

}  // namespace gantry::hal::cuda
