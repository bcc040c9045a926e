#include "hal/cuda/graph.hpp"

namespace gantry::hal::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {
    const ScopedContext cu(gpu_->context);
    gpu_->context.check(cu->cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "create an event");
  }
  ~CudaEvent() override { ScopedContext(gpu_->context)->cuEventDestroy(event_); }

  void record(CudaStream stream) override {
    gpu_->context.check(ScopedContext(gpu_->context)->cuEventRecord(event_, stream), "record an event");
  }

  void block_stream(CudaStream stream) const override {
    gpu_->context.check(ScopedContext(gpu_->context)->cuStreamWaitEvent(stream, event_, 0),
                        "wait for an event");
  }

  bool is_complete() const override {
    const CUresult result = ScopedRelaxedCapture(gpu_->context)->cuEventQuery(event_);
    if (result == CUDA_ERROR_NOT_READY) return false;
    gpu_->context.check(result, "finish its work");
    return true;
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  CUevent event_ = nullptr;
};

class DriverStream final : public Stream {
 public:
  DriverStream(Partition partition, Priority priority)
      : partition_(std::move(partition)),
        context_(partition_.gpu->context),
        stream_(nullptr, context_.driver().cuStreamDestroy) {
    constexpr const char* action = "create a stream";
    const ScopedContext cu(context_);
    context_.check(cu->cuCtxGetStreamPriorityRange(&lowest_priority_, &highest_priority_), action);
    priority_ = priority == Priority::low    ? lowest_priority_
                : priority == Priority::high ? highest_priority_
                                             : (lowest_priority_ + highest_priority_) / 2;

    CUstream stream = nullptr;
    context_.check(
        partition_.green
            ? cu->cuGreenCtxStreamCreate(&stream, partition_.green.get(), CU_STREAM_NON_BLOCKING, priority_)
            : cu->cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, priority_),
        action);
    stream_.reset(stream);
    counter_ = partition_.gpu->counters.acquire(stream);
    enqueued_marker_count_ = counter_.get_stream_marker_count();
    initial_count_ = counter_.get_total();
  }

  ~DriverStream() override {
    const ScopedContext cu(context_);
    stream_.reset();
    partition_.gpu->counters.release(counter_);
  }

  void launch(const Launch& launch) override {
    if (launch.function->mode != detail::LaunchMode{})
      return partition_.gpu->kernels.launch_with_attributes(launch, get_cuda_stream());
    const auto& [grid, block, shared] = launch.shape;
    PackedArguments arguments(launch.arguments.data(), launch.arguments.size());
    context_.check(
        ScopedContext(context_)->cuLaunchKernel(
            static_cast<const CudaFunction*>(launch.function)->function, grid.x, grid.y, grid.z, block.x,
            block.y, block.z, static_cast<unsigned>(shared), get_cuda_stream(), nullptr, arguments.get()),
        "launch a kernel");
  }

  void copy(const Copy& copy) override { context_.check(enqueue_copy(copy), "enqueue a copy"); }

  void call_native(const std::function<void(Native&)>& enqueue) override {
    ScopedContext cu(context_);
    cu.force_restore();
    Native native_context{get_cuda_stream(), context_.ordinal()};
    enqueue(native_context);
  }

  void insert_marker() override {
    context_.check(ScopedContext(context_)->cuStreamWriteValue64(
                       get_cuda_stream(), to_device_pointer(&counter_.host->stream_markers),
                       ++enqueued_marker_count_, 0),
                   "enqueue a completion marker");
  }

  std::unique_ptr<ExecutableGraph> instantiate_graph(std::span<const GraphNode> nodes) override {
    return std::make_unique<Graph>(partition_, nodes, counter_, priority_, highest_priority_);
  }

  void launch_graph(ExecutableGraph& graph) override {
    context_.check(
        ScopedContext(context_)->cuGraphLaunch(static_cast<Graph&>(graph).executable(), get_cuda_stream()),
        "launch a graph");
  }

  void record(Event& event) override { event.record(get_cuda_stream()); }
  void wait(const Event& event) override { event.block_stream(get_cuda_stream()); }

  std::uint64_t get_completed_count() const override { return counter_.get_total() - initial_count_; }

  void check_health() const override {
    const CUresult result =
        ScopedRelaxedCapture(context_)->cuStreamQuery(partition_.gpu->health_stream.get());
    if (result != CUDA_ERROR_NOT_READY) context_.check(result, "finish its work");
  }

  Priority get_priority() const override {
    int cuda_priority = 0;
    context_.check(ScopedContext(context_)->cuStreamGetPriority(get_cuda_stream(), &cuda_priority),
                   "report a stream's priority");
    if (cuda_priority == (lowest_priority_ + highest_priority_) / 2) return Priority::normal;
    return cuda_priority == highest_priority_ ? Priority::high : Priority::low;
  }

  CudaStream get_cuda_stream() const override { return stream_.get(); }

 private:
  CUresult enqueue_copy(const Copy& copy) const {
    const ScopedContext cu(context_);
    if (copy.to_device != nullptr) {
      // cuMemcpyAsync is unreliable with pool memory of another context.
      return cu->cuMemcpyPeerAsync(to_device_pointer(copy.to), get_context(*copy.to_device).handle(),
                                   to_device_pointer(copy.from), get_context(*copy.from_device).handle(),
                                   copy.bytes, get_cuda_stream());
    }
    if (copy.rows == 1)
      return cu->cuMemcpyAsync(to_device_pointer(copy.to), to_device_pointer(copy.from), copy.bytes,
                               get_cuda_stream());

    CUDA_MEMCPY2D rows{};
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    rows.srcDevice = to_device_pointer(copy.from);
    rows.srcPitch = copy.from_pitch;
    rows.dstDevice = to_device_pointer(copy.to);
    rows.dstPitch = copy.to_pitch;
    rows.WidthInBytes = copy.bytes;
    rows.Height = copy.rows;
    return cu->cuMemcpy2DAsync(&rows, get_cuda_stream());
  }

  Partition partition_;
  const Context& context_;
  OwnedStream stream_;
  int lowest_priority_ = 0;  ///< CUDA's stream priorities: a lower number is a higher priority.
  int highest_priority_ = 0;
  int priority_ = 0;
  Counter counter_;
  std::uint64_t initial_count_ = 0;
  alignas(64) std::uint64_t enqueued_marker_count_ = 0;
};

}  // namespace

std::unique_ptr<Stream> make_stream(const Partition& partition, Priority priority) {
  return std::make_unique<DriverStream>(partition, priority);
}

std::unique_ptr<Event> make_event(std::shared_ptr<Gpu> gpu) {
  return std::make_unique<CudaEvent>(std::move(gpu));
}

}  // namespace gantry::hal::cuda
