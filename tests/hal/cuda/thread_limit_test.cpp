// A `native` callable on a GPU, when the process may start no more threads.
#include "tests/runtime/thread_limit.hpp"

#include "topologies.hpp"

TEST_CASE("a native callable fails if its worker cannot start, and the stream recovers") {
  const Node node(load_bridged_pairs_machine());
  const Topology topology = open_topology(node, "groups: {g: {count: 1}}");
  const Stream stream = topology.device("g.0").stream();
  int call_count = 0;
  const auto count_call = [&](Native&) { ++call_count; };
  {
    const ScopedThreadLimit limit;
    CHECK(wait_for_result(stream.native({}, count_call)) == thread_limit_code);
  }
  stream.recover();
  CHECK(wait_for_result(stream.native({}, count_call)) == error_code{});
  CHECK(call_count == 1);
}
