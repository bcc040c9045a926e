#include "runtime/open_progress.hpp"

#include <algorithm>
#include <format>

namespace gantry::detail {

std::shared_ptr<void> OpenProgress::track_device(std::size_t device) {
  set_in_progress({device}, true);
  return {nullptr, [this, device](void*) { set_in_progress({device}, false); }};
}

void OpenProgress::track_link(const PlannedLink& link, bool is_starting) {
  set_in_progress({link.from, link.to}, is_starting);
}

void OpenProgress::set_in_progress(const DeviceIndices& indices, bool is_starting) {
  const std::scoped_lock lock(mutex_);
  if (is_starting) {
    in_progress_.insert(indices);
  } else {
    in_progress_.erase(indices);
  }
}

Finding OpenProgress::make_timeout_finding(Duration timeout) const {
  Finding finding{Severity::error, "open.timeout",
                  std::format("opening did not complete within {}", std::chrono::duration<double>(timeout)),
                  "The driver or a link may hang: see `nvidia-smi` and the kernel's log."};
  const auto describe_device = [&](std::size_t index) {
    const PlannedDevice& device = devices_[index];
    if (!device.gpu) return device.name;
    if (std::ranges::count(finding.gpus, *device.gpu) == 0) finding.gpus.push_back(*device.gpu);
    return std::format("{} (GPU {})", device.name, *device.gpu);
  };

  const std::scoped_lock lock(mutex_);
  for (const DeviceIndices& indices : in_progress_) {
    finding.message += indices == *in_progress_.begin() ? "; it was still setting up " : ", ";
    if (indices.size() > 1) finding.message += "the link from " + describe_device(indices.front()) + " to ";
    finding.message += describe_device(indices.back());
  }
  return finding;
}

}  // namespace gantry::detail
