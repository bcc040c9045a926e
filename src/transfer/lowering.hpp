#pragma once

#include "command/handle_store.hpp"
#include "command/launch_builder.hpp"
#include "command/op.hpp"
#include "transfer/transfer_endpoint.hpp"

namespace gantry::detail {

/// Translates commands into the ops of one device, and selects each copy's route. For one thread at a time,
/// while the topology is open.
class Lowering {
 public:
  Lowering(const TransferEndpoints& endpoints, TransferEndpoint& endpoint, HandleStore& handles)
      : endpoints_(endpoints),
        endpoint_(endpoint),
        handles_(handles),
        device_(endpoint.get_device()),
        launches_(*device_) {}

  /// Appends the ops of `command` to `ops`, and the temporary blocks that they use to `scratch`. Throws if
  /// `command` is invalid. `is_before_launch` means that a later command of the submission is a launch.
  void lower_command(const Command& command, bool is_before_launch, Ops& ops, std::vector<BlockRef>& scratch);
  Op make_zero_op(const Region& region) const {
    return {.operation = launches_.make_fill_launch(region, {}), .runs_after_failure = true};
  }

 private:
  void require_access(const Command& command) const;
  void lower_native(const NativeCommand& native, Ops& ops) const;
  void lower_copy(const Region& from, const Region& to, const std::shared_ptr<const void>& source,
                  bool is_before_launch, Ops& ops) const;
  bool try_lower_pieces(const Command& command, Ops& ops, std::vector<BlockRef>& scratch) const;
  /// Null for host memory.
  TransferEndpoint* find_endpoint(const Region& region) const;

  const TransferEndpoints& endpoints_;
  TransferEndpoint& endpoint_;
  HandleStore& handles_;
  std::shared_ptr<hal::Device> device_;
  LaunchBuilder launches_;
};

}  // namespace gantry::detail
