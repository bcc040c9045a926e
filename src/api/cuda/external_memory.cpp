// `Device::wrap`: where external memory is, and which GPUs can access it.
#include "api/cuda/device_context_ref.hpp"
#include "base/checks.hpp"

#include <array>
#include <format>

namespace gantry {
namespace detail {
namespace {

/// The driver's description of an address range. Pool and VMM memory ignore peer access, and have their own
/// access flags for each GPU.
class ExternalMemory {
 public:
  ExternalMemory(const hal::cuda::Context& context, const void* data, std::size_t bytes)
      : context_(context), driver_(context), address_(hal::cuda::to_device_pointer(data)), bytes_(bytes) {
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                          CU_POINTER_ATTRIBUTE_IS_MANAGED,     CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                          CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    std::array<void*, attributes.size()> values{
        &type_, &ordinal_, &is_managed_, static_cast<void*>(&pool_), &device_address_, &host_address_};
    context.check(
        driver_->cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address_),
        "query a pointer's attributes");
    // No attribute identifies VMM memory, but only that has an allocation handle.
    CUmemGenericAllocationHandle handle = 0;
    is_vmm_ = type_ != 0 && pool_ == nullptr && is_managed_ == 0 &&
              driver_->cuMemRetainAllocationHandle(&handle, const_cast<void*>(data)) == CUDA_SUCCESS;
    if (is_vmm_) driver_->cuMemRelease(handle);
  }

  /// The GPU that owns the memory. Empty for host and managed memory.
  std::optional<int> get_owner_gpu() const {
    return type_ == CU_MEMORYTYPE_DEVICE && is_managed_ == 0 ? std::optional(ordinal_) : std::nullopt;
  }

  /// Whether the host and every GPU can access it at this address.
  bool is_pinned() const {
    return type_ == CU_MEMORYTYPE_HOST && is_managed_ == 0 && pool_ == nullptr && !is_vmm_ &&
           device_address_ == address_ && host_address_ == address_;
  }

  /// Whether `gpu` has all of the `required` flags, provided that it has peer access to the owner.
  bool is_accessible(int gpu, CUmemAccess_flags required) const {
    CUmemLocation location{};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = gpu;
    if (pool_ != nullptr) {
      CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
      return driver_->cuMemPoolGetAccess(&flags, pool_, &location) == CUDA_SUCCESS &&
             (flags & required) == required;
    }
    if (is_vmm_) return is_mapped(location, required);
    if (type_ == 0) return context_.get_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0;
    return type_ != CU_MEMORYTYPE_HOST || is_managed_ != 0 || device_address_ == address_;
  }

  const char* get_access_hint() const {
    if (pool_ != nullptr) return "grant access with cuMemPoolSetAccess";
    if (is_vmm_) return "map the whole range, and grant access with cuMemSetAccess";
    return "it is not a device pointer; use borrow() for pageable memory";
  }

 private:
  /// A VMM range can span several mappings, each with its own flags.
  bool is_mapped(const CUmemLocation& location, CUmemAccess_flags required) const {
    for (CUdeviceptr next = address_; next - address_ < bytes_;) {
      unsigned long long flags = 0;
      CUdeviceptr base = 0;
      std::size_t size = 0;
      if (driver_->cuMemGetAccess(&flags, &location, next) != CUDA_SUCCESS ||
          (flags & required) != required ||
          driver_->cuMemGetAddressRange(&base, &size, next) != CUDA_SUCCESS || base + size <= next)
        return false;
      next = base + size;
    }
    return true;
  }

  const hal::cuda::Context& context_;
  hal::cuda::ScopedRelaxedCapture driver_;
  CUdeviceptr address_;
  std::size_t bytes_;
  unsigned type_ = 0;  ///< A `CUmemorytype`, or 0 for an address that the driver does not know.
  int ordinal_ = 0;
  unsigned is_managed_ = 0;
  CUmemoryPool pool_ = nullptr;
  CUdeviceptr device_address_ = 0;
  CUdeviceptr host_address_ = 0;
  bool is_vmm_ = false;
};

/// Sets the location and the excluded devices of `owner`. Throws unless `device` can use the memory.
void query_access(const Device& device, const void* data, std::size_t bytes, bool is_writable, Owner& owner) {
  const DeviceContextRef gpu(device);
  const ExternalMemory memory(*gpu, data, bytes);
  const auto reject = [&](const std::string& reason) {
    throw_invalid_argument("wrap: {} cannot {} the {} bytes at {}: {}", device.name(),
                           is_writable ? "write" : "read", bytes, data, reason);
  };
  if (const int ordinal = memory.get_owner_gpu().value_or(gpu->ordinal()); ordinal != gpu->ordinal())
    reject(std::format("they are on GPU {}; wrap them on that GPU's device", ordinal));
  const auto required = is_writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
  if (!memory.is_accessible(gpu->ordinal(), required)) reject(memory.get_access_hint());

  if (memory.is_pinned()) owner.location = MemoryLocation::pinned;
  for (const auto& endpoint : device.state()->topology.endpoints) {
    if (endpoint->gpu && endpoint->gpu != gpu->ordinal() && !memory.is_accessible(*endpoint->gpu, required))
      owner.excluded_devices.push_back(endpoint->index);
  }
}

}  // namespace
}  // namespace detail

detail::BlockRef Device::wrap_bytes(const void* data, std::size_t bytes, bool is_writable) const {
  if (data == nullptr) detail::throw_invalid_argument("wrap: data is null, with {} bytes", bytes);
  detail::Owner owner = state_->pools.front()->get_owner();
  if (bytes > 0 && !state_->endpoint->get_device()->get_properties().is_host_backed)
    detail::query_access(*this, data, bytes, is_writable, owner);
  auto block = std::make_unique<detail::Block>();
  block->owner = std::make_shared<const detail::Owner>(std::move(owner));
  return detail::BlockRef::adopt(block.release());
}

}  // namespace gantry
