#include "hal/cuda/graph.hpp"

#include "kernels/builtin.hpp"

namespace gantry::hal::cuda {

constexpr const char* action = "build a graph";

Graph::Graph(Partition partition, std::span<const GraphNode> nodes, const Counter& counter, int priority,
             int marker_priority)
    : partition_(std::move(partition)),
      graph_(nullptr, partition_.gpu->context.driver().cuGraphDestroy),
      executable_(nullptr, partition_.gpu->context.driver().cuGraphExecDestroy) {
  const Context& context = partition_.gpu->context;
  const ScopedContext cu(context);
  CUgraph graph = nullptr;
  context.check(cu->cuGraphCreate(&graph, 0), action);
  graph_.reset(graph);

  // A marker is a programmatic dependent launch. It is resident on an SM, or is the next to be scheduled,
  // once the previous marker of its lane has completed.
  CUgraphNode last_kernel = nullptr;
  std::array<CUgraphNode, Counter::lane_count> last_markers{};
  std::array<CUgraphNode, Counter::lane_count> markers_to_join{};
  std::size_t marker_count = 0;
  for (const GraphNode& node : nodes) {
    PackedArguments arguments(node.launch->arguments.data(), node.launch->arguments.size());
    last_kernel = nodes_.emplace_back(add_node(
        make_node_parameters(*node.launch->function, node.launch->shape, arguments), last_kernel, priority));
    for (CUgraphNode& marker : markers_to_join) {
      if (node.waits_for_markers && marker != nullptr)
        add_edge(std::exchange(marker, nullptr), last_kernel, false);
    }
    if (!node.has_marker) continue;

    const std::size_t lane = marker_count++ % Counter::lane_count;
    const kernels::MarkerArguments marker{counter.graph_count + lane, &counter.host->graph_markers[lane]};
    PackedArguments marker_arguments(&marker, sizeof marker);
    CUgraphNode previous_marker = last_markers[lane];
    last_markers[lane] = add_node(
        make_node_parameters(partition_.gpu->kernels.get_marker_function(), {1, 1}, marker_arguments),
        previous_marker, marker_priority);
    add_edge(last_kernel, last_markers[lane], true);
    markers_to_join[lane] = previous_marker;
  }

  CUgraphExec executable = nullptr;
  context.check(cu->cuGraphInstantiate(&executable, graph, CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY),
                action);
  executable_.reset(executable);
}

bool Graph::update_node(std::size_t index, const Launch& launch) {
  const ScopedContext cu(partition_.gpu->context);
  PackedArguments arguments(launch.arguments.data(), launch.arguments.size());
  const CUDA_KERNEL_NODE_PARAMS node = make_node_parameters(*launch.function, launch.shape, arguments);
  return cu->cuGraphExecKernelNodeSetParams(executable_.get(), nodes_[index], &node) == CUDA_SUCCESS;
}

CUDA_KERNEL_NODE_PARAMS Graph::make_node_parameters(const Function& function, const Shape& shape,
                                                    PackedArguments& arguments) const {
  const auto& loaded = static_cast<const CudaFunction&>(function);
  return {
      // A node is confined to a green context only if it specifies `kern` and `ctx`, not `func`.
      .func = partition_.green ? nullptr : loaded.function,
      .gridDimX = shape.grid.x,
      .gridDimY = shape.grid.y,
      .gridDimZ = shape.grid.z,
      .blockDimX = shape.block.x,
      .blockDimY = shape.block.y,
      .blockDimZ = shape.block.z,
      .sharedMemBytes = static_cast<unsigned>(shape.shared),
      .kernelParams = nullptr,
      .extra = arguments.get(),
      .kern = partition_.green ? loaded.kernel : nullptr,
      .ctx = partition_.green_context,
  };
}

CUgraphNode Graph::add_node(const CUDA_KERNEL_NODE_PARAMS& node, CUgraphNode dependency, int priority) {
  const Context& context = partition_.gpu->context;
  CUgraphNode added = nullptr;
  context.check(
      context.driver().cuGraphAddKernelNode(&added, graph_.get(), &dependency, dependency != nullptr, &node),
      action);
  CUkernelNodeAttrValue value{};
  value.priority = priority;
  context.check(
      context.driver().cuGraphKernelNodeSetAttribute(added, CU_KERNEL_NODE_ATTRIBUTE_PRIORITY, &value),
      action);
  return added;
}

/// If `is_programmatic`, `to` starts once all blocks of `from` have started, and must synchronize with it on
/// the GPU. Give a node only one such edge: with a second, from the previous marker, a marker was once
/// observed to complete too early.
void Graph::add_edge(CUgraphNode from, CUgraphNode to, bool is_programmatic) {
  CUgraphEdgeData edge{};
  if (is_programmatic) {
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER;
  }
  const Context& context = partition_.gpu->context;
  context.check(context.driver().cuGraphAddDependencies(graph_.get(), &from, &to, &edge, 1), action);
}

}  // namespace gantry::hal::cuda
