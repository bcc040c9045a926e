#pragma once

#include "command/op.hpp"
#include "transfer/transfer_endpoint.hpp"

namespace gantry::detail {

/// A copy through host memory, for a stream of `endpoint`. `from` and `to` are the devices of its source and
/// destination, or null for host memory. If `is_source_immutable`, the source may be read before the stream's
/// earlier work has completed.
StepOp make_staged_copy(const hal::Copy& copy, TransferEndpoint& endpoint, TransferEndpoint* from,
                        TransferEndpoint* to, bool is_source_immutable);

/// Runs `callable` on a worker of `endpoint`, in stream order. Its exception fails the submission.
StepOp make_host_call(TransferEndpoint& endpoint, std::function<void()> callable);

}  // namespace gantry::detail
