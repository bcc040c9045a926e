#include "hal/cuda/gpu.hpp"

#include <algorithm>

namespace gantry::hal::cuda {
namespace {

/// A `CUmemoryPool`. It allocates and frees on a dedicated stream without other work, so that synchronizing
/// that stream is fast and makes the memory valid on every stream.
class DeviceHeap final : public Heap {
 public:
  DeviceHeap(std::shared_ptr<Gpu> gpu, std::uint64_t limit)
      : gpu_(std::move(gpu)),
        context_(gpu_->context),
        stream_(create_stream(context_)),
        pool_(nullptr, context_.driver().cuMemPoolDestroy) {
    constexpr const char* action = "create a memory pool";
    const ScopedRelaxedCapture cu(context_);

    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, context_.device()};
    CUmemoryPool pool = nullptr;
    context_.check(cu->cuMemPoolCreate(&pool, &properties), action);
    pool_.reset(pool);
    cuuint64_t threshold = limit;
    context_.check(cu->cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold), action);
  }

  ~DeviceHeap() override {
    const ScopedRelaxedCapture cu(context_);
    cu->cuStreamSynchronize(stream_.get());
    for (const CUdevice peer : peers_) set_access(peer, false);
    pool_.reset();
    stream_.reset();
  }

  CUmemoryPool get_pool() const { return pool_.get(); }

  std::byte* allocate(std::size_t bytes) override {
    const ScopedRelaxedCapture cu(context_);
    CUdeviceptr data = 0;
    const CUresult result = cu->cuMemAllocFromPoolAsync(&data, bytes, pool_.get(), stream_.get());
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    context_.check(result, "allocate memory");
    context_.check(cu->cuStreamSynchronize(stream_.get()), "allocate memory");
    return reinterpret_cast<std::byte*>(data);
  }

  void free(std::byte* data, std::size_t) noexcept override {
    ScopedRelaxedCapture(context_)->cuMemFreeAsync(to_device_pointer(data), stream_.get());
  }

  bool reserve(std::size_t bytes) override {
    std::byte* data = allocate(bytes);
    if (data == nullptr) return false;
    free(data, bytes);
    reserve_ = bytes;
    return true;
  }

  void trim() noexcept override {
    const ScopedRelaxedCapture cu(context_);
    cu->cuStreamSynchronize(stream_.get());  // Trimming skips frees that the host has not synchronized with.
    cu->cuMemPoolTrimTo(pool_.get(), reserve_);
  }

  std::uint64_t get_reserved_bytes() const override {
    cuuint64_t bytes = 0;
    context_.check(ScopedRelaxedCapture(context_)->cuMemPoolGetAttribute(
                       pool_.get(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes),
                   "report a pool's size");
    return bytes;
  }

  void set_peer_access(const Device& peer, bool enable) override {
    const CUdevice peer_device = get_context(peer).device();
    const ScopedRelaxedCapture cu(context_);
    context_.check(set_access(peer_device, enable), "change a peer's access to a pool");
    std::erase(peers_, peer_device);
    if (enable) peers_.push_back(peer_device);
  }

 private:
  CUresult set_access(CUdevice peer, bool enable) const {
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, peer},
                                 enable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    return context_.driver().cuMemPoolSetAccess(pool_.get(), &access, 1);
  }

  std::shared_ptr<Gpu> gpu_;
  const Context& context_;
  OwnedStream stream_;
  std::unique_ptr<CUmemPoolHandle_st, decltype(Driver::cuMemPoolDestroy)> pool_;
  std::size_t reserve_ = 0;
  std::vector<CUdevice> peers_;
};

/// Portable pinned memory, which every context can use. The driver does not pool it.
class PinnedHeap final : public Heap {
 public:
  explicit PinnedHeap(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  std::byte* allocate(std::size_t bytes) override {
    void* data = nullptr;
    const CUresult result =
        ScopedRelaxedCapture(gpu_->context)
            ->cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    gpu_->context.check(result, "pin host memory");
    allocated_bytes_ += bytes;
    return static_cast<std::byte*>(data);
  }

  void free(std::byte* data, std::size_t bytes) noexcept override {
    ScopedRelaxedCapture(gpu_->context)->cuMemFreeHost(data);
    allocated_bytes_ -= bytes;
  }

  bool reserve(std::size_t) override { return false; }
  void trim() noexcept override {}
  std::uint64_t get_reserved_bytes() const override { return allocated_bytes_; }
  void set_peer_access(const Device&, bool) override {}

 private:
  std::shared_ptr<Gpu> gpu_;
  std::atomic<std::uint64_t> allocated_bytes_ = 0;
};

}  // namespace

std::shared_ptr<Heap> make_heap(std::shared_ptr<Gpu> gpu, MemoryKind kind, std::uint64_t limit) {
  if (kind == MemoryKind::pinned) return std::make_shared<PinnedHeap>(std::move(gpu));
  return std::make_shared<DeviceHeap>(std::move(gpu), limit);
}

CUmemoryPool get_driver_pool(const Heap& heap) { return static_cast<const DeviceHeap&>(heap).get_pool(); }

}  // namespace gantry::hal::cuda
