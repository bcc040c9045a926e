#include "kernel_log.hpp"

#include <cupti.h>

#include <mutex>
#include <utility>

namespace {

std::mutex log_mutex;
KernelsByContext logged;

void allocate_activity_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *size = 1 << 20;
  *buffer = new std::uint8_t[*size];
  *max_records = 0;
}

void consume_activity_buffer(CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t, std::size_t used) {
  const std::scoped_lock lock(log_mutex);
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel10*>(record);
    logged[kernel.contextId].insert(kernel.name);
  }
  delete[] buffer;
}

}  // namespace

KernelsByContext trace_kernels_by_context(const std::function<void()>& work) {
  static const CUptiResult registered =
      cuptiActivityRegisterCallbacks(allocate_activity_buffer, consume_activity_buffer);
  if (registered != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS)
    return {};
  work();
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  const std::scoped_lock lock(log_mutex);
  return std::exchange(logged, {});
}
