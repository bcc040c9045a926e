#pragma once

#include "hal/cuda/context.hpp"

#include <mutex>

namespace gantry::hal::cuda {

struct CudaFunction;

/// Detects kernels that use dynamic parallelism. CUDA has no attribute for that, but documents that a graph
/// node without it cannot be updated to a kernel with it. So this holds a graph of one node, which it never
/// launches.
class ChildLaunchProbe {
 public:
  /// `plain_function` does not use dynamic parallelism. Instantiation may wait for running kernels.
  ChildLaunchProbe(const Context& context, const CudaFunction& plain_function);

  /// Also true if the driver rejects the update for another reason.
  bool may_launch_children(const CudaFunction& function);

 private:
  const Context& context_;
  std::mutex mutex_;
  std::unique_ptr<CUgraph_st, decltype(Driver::cuGraphDestroy)> graph_;
  std::unique_ptr<CUgraphExec_st, decltype(Driver::cuGraphExecDestroy)> executable_;
  CUgraphNode node_ = nullptr;
};

}  // namespace gantry::hal::cuda
