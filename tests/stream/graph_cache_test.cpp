#include "stream/graph_cache.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <random>

namespace {

using namespace gantry;
using namespace gantry::detail;
using BatchSelection = GraphCache::BatchSelection;

constexpr int multiprocessor_count = 100;

struct FakeGraph final : hal::ExecutableGraph {
  explicit FakeGraph(std::span<const hal::GraphNode> initial_nodes)
      : nodes(initial_nodes.begin(), initial_nodes.end()) {
    for (const hal::GraphNode& node : nodes) launches.push_back(*node.launch);
  }
  bool update_node(std::size_t index, const hal::Launch& launch) override {
    launches.at(index) = rejects_updates ? hal::Launch{} : launch;
    return !rejects_updates;
  }

  bool rejects_updates = false;
  std::vector<hal::GraphNode> nodes;
  std::vector<hal::Launch> launches;
};

/// Whether the graph runs exactly the first of `ops`, has a marker after each submission that ends inside it,
/// and lets no kernel that occupies the device race with a marker.
bool matches_ops(const BatchSelection& batch, std::span<const Op> ops) {
  const auto& graph = static_cast<const FakeGraph&>(*batch.graph);
  bool is_valid = graph.nodes.size() == batch.launch_count && !graph.nodes.back().has_marker;
  bool has_concurrent_markers = false;
  for (std::size_t index = 0; is_valid && index < batch.launch_count; ++index) {
    const hal::GraphNode& node = graph.nodes[index];
    const hal::Launch& actual = graph.launches[index];
    const hal::Launch& expected = get_launch(ops[index]);
    has_concurrent_markers &= !node.waits_for_markers;
    is_valid = actual.function == expected.function && actual.shape == expected.shape &&
               actual.arguments == expected.arguments && node.has_marker == batch.markers[index] &&
               (node.has_marker || !ops[index].is_last || index + 1 == batch.launch_count) &&
               (!has_concurrent_markers || expected.shape.grid.count() < multiprocessor_count);
    has_concurrent_markers |= node.has_marker;
  }
  return is_valid;
}

struct GraphCacheFixture {
  /// Adds a submission, whose launches each have one of `kind_count` kernels and shapes.
  void add_submission(std::size_t launch_count, std::size_t kind_count = 1) {
    for (std::size_t index = 0; index < launch_count; ++index) {
      const std::size_t kind = random() % kind_count;
      const std::size_t serial = backlog.size();
      backlog.push_back({hal::Launch{&kernels.at(kind),
                                     {kind == 3 ? multiprocessor_count : 1, 1},
                                     Arguments(std::as_bytes(std::span(&serial, 1)))}});
    }
    backlog.back().is_last = true;
  }

  std::vector<BatchSelection> dispatch_backlog() {
    std::vector<BatchSelection> batches;
    for (std::span<const Op> ops = backlog; !ops.empty(); ops = ops.subspan(batches.back().launch_count)) {
      batches.push_back(cache.select_batch(ops.first(std::min(ops.size(), max_launches_per_graph))));
      if (batches.back().graph != nullptr) REQUIRE(matches_ops(batches.back(), ops));
    }
    return batches;
  }

  std::array<hal::Function, 4> kernels;
  std::minstd_rand random{1};
  Ops backlog;
  int instantiation_count = 0;
  bool can_instantiate = true;
  GraphCache cache{multiprocessor_count, [this](std::span<const hal::GraphNode> nodes, Clock::duration) {
                     instantiation_count += can_instantiate;
                     return can_instantiate ? std::make_unique<FakeGraph>(nodes) : nullptr;
                   }};
};

}  // namespace

TEST_CASE_METHOD(GraphCacheFixture, "a steady load converges on the longest graphs, with no extra markers") {
  const std::size_t launch_count = GENERATE(1, 32, 256);
  const std::size_t kind_count = GENERATE(1, 3);
  CAPTURE(launch_count, kind_count);
  while (backlog.size() < 32768) add_submission(launch_count, kind_count);
  const std::vector<BatchSelection> batches = dispatch_backlog();
  const auto late_batches = std::span(batches).last(10).first(2);
  for (const BatchSelection& batch : late_batches) {
    CHECK(batch.launch_count == max_launches_per_graph);
    CHECK(batch.markers.count() == (max_launches_per_graph - 1) / launch_count);
  }
  if (kind_count > 1) CHECK(late_batches[0].graph != late_batches[1].graph);
  CHECK(instantiation_count <= 10);
}

TEST_CASE_METHOD(GraphCacheFixture, "submissions that never repeat are batched, in a few graphs") {
  const std::size_t max_launch_count = GENERATE(2, 4, 40);
  CAPTURE(max_launch_count);
  while (backlog.size() < 32768) add_submission(1 + random() % max_launch_count, 4);
  std::size_t direct_launch_count = 0;
  for (const BatchSelection& batch : dispatch_backlog())
    direct_launch_count += batch.graph == nullptr ? batch.launch_count : 0;
  CHECK(direct_launch_count < backlog.size() / 100);
  CHECK(instantiation_count <= 16);
}

TEST_CASE_METHOD(GraphCacheFixture, "command buffers that are replayed alternately need no node updates") {
  std::array<Ops, 2> recordings;
  for (std::size_t index = 0; index < 2; ++index) {
    add_submission(20, 3);
    for (Op& op : backlog) op.replay_id = index + 1;
    recordings.at(index) = std::exchange(backlog, {});
  }
  BatchSelection batch;
  for (std::size_t round = 0; round < 200; ++round) batch = cache.select_batch(recordings.at(round % 2));
  CHECK(batch.graph != nullptr);
  CHECK(batch.launch_count == 20);
  CHECK(batch.updated_node_count == 0);
}

TEST_CASE_METHOD(GraphCacheFixture, "a few launches instantiate no graph") {
  for (int index = 0; index < 20; ++index) add_submission(1);
  CHECK(dispatch_backlog().front().graph == nullptr);
  CHECK(instantiation_count == 0);
}

TEST_CASE_METHOD(GraphCacheFixture,
                 "launches are direct while instantiation fails, and batched once it succeeds") {
  while (backlog.size() < 1024) add_submission(8);
  can_instantiate = false;
  for (const BatchSelection& batch : dispatch_backlog()) CHECK(batch.graph == nullptr);
  can_instantiate = true;
  CHECK(dispatch_backlog().front().launch_count == max_launches_per_graph);
  CHECK(instantiation_count > 0);
}

TEST_CASE_METHOD(GraphCacheFixture, "a whole batch ends with a marker, and a rejected update is repeated") {
  add_submission(3);
  const Ops first = std::exchange(backlog, {});
  add_submission(3, 3);
  BatchSelection batch;
  for (int round = 0; round < 20; ++round) batch = cache.select_whole_batch(first);
  REQUIRE(batch.graph != nullptr);
  auto& graph = static_cast<FakeGraph&>(*batch.graph);
  CHECK(batch.markers == 0b100);
  CHECK(graph.nodes.back().has_marker);

  graph.rejects_updates = true;
  CHECK(cache.select_whole_batch(backlog).graph == nullptr);
  graph.rejects_updates = false;
  REQUIRE(cache.select_whole_batch(first).graph == &graph);
  for (const hal::Launch& launch : graph.launches) CHECK(launch.function == kernels.data());
}

TEST_CASE_METHOD(GraphCacheFixture, "the next graph is updated in advance, unless it is being launched") {
  while (backlog.size() < 32768) add_submission(32, 3);
  const std::vector<BatchSelection> batches = dispatch_backlog();
  const BatchSelection& next = batches[batches.size() - 2];
  const auto launches = std::span(backlog).first(max_launches_per_graph);
  cache.update_next_graph(launches, next.graph);
  CHECK(!matches_ops(next, launches));
  cache.update_next_graph(launches, batches.back().graph);
  CHECK(matches_ops(next, launches));
  CHECK(cache.select_batch(launches).graph == next.graph);
}

TEST_CASE_METHOD(GraphCacheFixture, "the least recently used graphs are evicted") {
  const auto needs_instantiation = [this](std::size_t launch_count) {
    const int previous_count = instantiation_count;
    backlog.clear();
    add_submission(launch_count);
    for (int round = 0; round < 50; ++round) cache.select_whole_batch(backlog);
    return instantiation_count > previous_count;
  };
  for (std::size_t launch_count = 1; launch_count <= max_launches_per_graph; ++launch_count)
    REQUIRE(needs_instantiation(launch_count));
  CHECK(!needs_instantiation(max_launches_per_graph));
  CHECK(needs_instantiation(1));
}
