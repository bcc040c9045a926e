#include "hal/cuda/child_launch_probe.hpp"

#include "hal/cuda/kernels.hpp"

namespace gantry::hal::cuda {
namespace {

/// A valid node of one block for any kernel, with zeroed arguments.
class ProbeNode {
 public:
  ProbeNode(const Driver& driver, const CudaFunction& function)
      : zeros_(get_parameter_layout(driver, function.kernel).total_size),
        arguments_(zeros_.data(), zeros_.size()),
        // A required block size is reported as the maximum. If it has several dimensions, the update may
        // fail.
        parameters_{function.function, 1, 1, 1, function.max_threads, 1, 1, 0, nullptr, arguments_.get()} {}

  const CUDA_KERNEL_NODE_PARAMS* get_parameters() const { return &parameters_; }

 private:
  std::vector<std::byte> zeros_;
  PackedArguments arguments_;
  CUDA_KERNEL_NODE_PARAMS parameters_;
};

}  // namespace

ChildLaunchProbe::ChildLaunchProbe(const Context& context, const CudaFunction& plain_function)
    : context_(context),
      graph_(nullptr, context.driver().cuGraphDestroy),
      executable_(nullptr, context.driver().cuGraphExecDestroy) {
  constexpr const char* action = "build a graph";
  const ScopedRelaxedCapture cu(context_);
  CUgraph graph = nullptr;
  context_.check(cu->cuGraphCreate(&graph, 0), action);
  graph_.reset(graph);
  const ProbeNode node(context_.driver(), plain_function);
  context_.check(cu->cuGraphAddKernelNode(&node_, graph, nullptr, 0, node.get_parameters()), action);
  CUgraphExec executable = nullptr;
  context_.check(cu->cuGraphInstantiate(&executable, graph, 0), action);
  executable_.reset(executable);
}

bool ChildLaunchProbe::may_launch_children(const CudaFunction& function) {
  const ScopedContext cu(context_);
  const ProbeNode node(context_.driver(), function);
  const std::scoped_lock lock(mutex_);
  return cu->cuGraphExecKernelNodeSetParams(executable_.get(), node_, node.get_parameters()) != CUDA_SUCCESS;
}

}  // namespace gantry::hal::cuda
