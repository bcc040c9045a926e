#pragma once

#include "hal/cuda/gpu.hpp"

namespace gantry::hal::cuda {

/// An instantiated CUDA graph: a linear sequence of kernel nodes, with markers on parallel branches.
class Graph final : public ExecutableGraph {
 public:
  /// Kernels run at `get_priority`, and markers at `marker_priority` so that they are scheduled first.
  Graph(Partition partition, std::span<const GraphNode> nodes, const Counter& counter, int priority,
        int marker_priority);

  bool update_node(std::size_t index, const Launch& launch) override;
  CUgraphExec executable() const { return executable_.get(); }

 private:
  CUDA_KERNEL_NODE_PARAMS make_node_parameters(const Function& function, const Shape& shape,
                                               PackedArguments& arguments) const;
  CUgraphNode add_node(const CUDA_KERNEL_NODE_PARAMS& node, CUgraphNode dependency, int priority);
  void add_edge(CUgraphNode from, CUgraphNode to, bool is_programmatic);

  Partition partition_;
  std::unique_ptr<CUgraph_st, decltype(Driver::cuGraphDestroy)> graph_;  ///< Updates refer to its nodes.
  std::unique_ptr<CUgraphExec_st, decltype(Driver::cuGraphExecDestroy)> executable_;
  std::vector<CUgraphNode> nodes_;
};

}  // namespace gantry::hal::cuda
