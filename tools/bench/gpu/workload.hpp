#pragma once

#include "bench.hpp"

namespace bench {

/// How the application waits for completion.
enum class WaitMode {
  at_end,     ///< Blocks once, after the last submission.
  callbacks,  ///< Registers a callback for each submission and continues to submit.
  blocking,   ///< Blocks on each submission before the next.
  coroutine,  ///< Awaits each submission before the next, without blocking a thread.
};

/// The operation that follows every fourth kernel.
enum class ExtraOp { none, device_copy, upload, native };

/// Parameters of an application that launches many kernels. Streams are distributed round-robin over the
/// threads. With more threads than streams, threads share a stream.
struct Workload {
  WaitMode wait_mode = WaitMode::at_end;
  int thread_count = 1;
  int stream_count = 1;  ///< Per slice.
  int slice_count = 1;
  int kernel_us = 1;          ///< Duration of one kernel.
  bool fills_device = false;  ///< Whether a kernel has one block per SM, or a single block.
  int argument_bytes = 16;
  int list_length = 1;  ///< Kernels per submission.
  ExtraOp extra_op = ExtraOp::none;
  int core_count = 0;  ///< Size of the CPU affinity mask; 0 leaves it unchanged.
};

/// Lists the fields that differ from their defaults, such as `.threads4.list8`.
std::string format_workload_name(const Workload& workload);
/// Measures microseconds per kernel, against the same calls in plain CUDA.
Result measure_workload(const Workload& workload, int round_count);

}  // namespace bench
