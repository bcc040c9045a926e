// What the validation layer assumes after `flush()`.
#include "topologies.hpp"

TEST_CASE("flushed work races with another stream until it completes") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "{validation: true, groups: {g: {count: 1, streams: 2}}}");
  const std::vector<Stream> streams = topology.device("g.0").streams();
  Buffer<int> buffer = streams[0].allocate<int>(1, {.zero = false});
  streams[0].native({}, [](Native&) {});  // Not awaited, so the next submission ends in an event.
  streams[0].native({writes(buffer)}, [&](Native& native) { node->busy_streams.insert(native.stream); });
  streams[0].flush();
  CHECK(catch_error([&] { streams[1].fill(buffer, 1); }).code() == errc::race);

  node->busy_streams.clear();  // As after `cudaDeviceSynchronize`.
  CHECK_NOTHROW(streams[1].fill(buffer, 1));
}

TEST_CASE("flush orders nothing on the cpu device") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology =
      open_topology(node, "{validation: true, groups: {g: {devices: cpu, streams: 2}}}");
  const std::vector<Stream> streams = topology.device("g.0").streams();
  Buffer<int> buffer = streams[0].allocate<int>(1);
  streams[0].fill(buffer, 1);
  streams[0].flush();
  CHECK(catch_error([&] { streams[1].fill(buffer, 2); }).code() == errc::race);
}
