// `disable_access` and work that the application enqueued on a `cudaStream_t` itself.
#include "topology_fixture.hpp"

TEST_CASE("disable_access keeps a link while a raw stream may use it", "[access]") {
  const TopologyFixture fixture("devices: [1, 2]");
  const Node& node = fixture.node;
  const Device from = fixture.group[0];
  const Device to = fixture.group[1];
  fixture.topology.enable_access(from, to, Ways::one, test_timeout);
  const CudaStream raw_stream = from.stream().cuda_stream();
  const std::size_t query_count = node->count_calls("cuEventQuery");

  bool is_captured = true;
  SECTION("its work is running") {
    node->busy_streams = {raw_stream};
    is_captured = false;
  }
  SECTION("it is being captured") { node->captured_streams = {raw_stream}; }
  SECTION("a capture begins just before the event is recorded") {
    node->before_call = [&](const std::string& function) {
      if (function == "cuEventRecord") node->captured_streams = {raw_stream};
    };
  }
  CHECK(catch_error([&] { fixture.topology.disable_access(from, to, Ways::one, 5ms); }).code() ==
        errc::timed_out);
  CHECK(fixture.topology.has_access(from, to));
  CHECK(get_pool_access_pairs(node) == std::set<GpuPair>{{1, 2}});
  if (is_captured) CHECK(node->count_calls("cuEventQuery") == query_count);

  node->before_call = nullptr;
  node->busy_streams.clear();
  node->captured_streams.clear();
  fixture.topology.disable_access(from, to, Ways::one, test_timeout);
  CHECK(get_pool_access_pairs(node).empty());
}
