#pragma once

#include <gantry/future.hpp>
#include <gantry/plan.hpp>

#include <mutex>
#include <set>

namespace gantry::detail {

/// The devices and links that are being opened, so that a timeout can name them. Thread-safe.
class OpenProgress {
 public:
  explicit OpenProgress(std::vector<PlannedDevice> devices) : devices_(std::move(devices)) {}

  /// Records the device as in progress until the result is destroyed.
  [[nodiscard]] std::shared_ptr<void> track_device(std::size_t device);
  void track_link(const PlannedLink& link, bool is_starting);

  /// An `open.timeout` finding that names everything in progress.
  Finding make_timeout_finding(Duration timeout) const;

 private:
  /// The two endpoints of a link, or one device.
  using DeviceIndices = std::vector<std::size_t>;

  void set_in_progress(const DeviceIndices& indices, bool is_starting);

  const std::vector<PlannedDevice> devices_;
  mutable std::mutex mutex_;  ///< Guards `in_progress_`.
  std::set<DeviceIndices> in_progress_;
};

}  // namespace gantry::detail
