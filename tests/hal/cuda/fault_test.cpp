// A GPU fault does not fail work that is known to have completed.
#include "sync/timeline.hpp"
#include "topologies.hpp"

#include <atomic>

namespace {

/// No event query succeeds, so an event alone cannot show that work has completed.
struct FaultFixture {
  FaultFixture() {
    node->injected_errors["cuEventQuery"] = CUDA_ERROR_NOT_READY;
    // This submission is not awaited, so the stream's next ones end in events.
    for (const Stream& stream : streams) dispatch_noop(stream);
  }

  static Future dispatch_noop(const Stream& stream) {
    Future future = stream.native({}, [](Native&) {});
    stream.flush();
    return future;
  }

  /// Every later call returns the sticky error.
  void inject_fault() const {
    const Node::Locked state = node.operator->();
    state->gpus[0].fault_state = FaultState::reported;
    state->injected_errors.clear();
  }

  std::atomic<int> query_count = 0;
  std::atomic<bool> is_progress_blocked = false;
  Node node{load_bridged_pairs_machine()};
  Topology topology = open_topology(node, "groups: {g: {devices: [0], streams: 3}}");
  Device device = topology.device("g.0");
  std::vector<Stream> streams = device.streams();
};

}  // namespace

TEST_CASE_METHOD(FaultFixture, "a fault does not fail work that a completed dependent waited for") {
  const Future first = dispatch_noop(streams[0]);
  streams[1].after(first);
  const Future second = dispatch_noop(streams[1]);
  streams[2].cuda_stream();  // Its submissions now end in a write to the counter.
  const Future third = streams[2].after(second);
  const Future unconfirmed = dispatch_noop(streams[0]);
  REQUIRE(wait_for_result(third) == error_code{});

  inject_fault();
  CHECK(wait_for_result(unconfirmed) == errc::illegal_address);
  CHECK(wait_for_result(first) == error_code{});
  CHECK(wait_for_result(second) == error_code{});
}

TEST_CASE_METHOD(FaultFixture, "a fault between two event queries does not discard the first result") {
  const Future first = dispatch_noop(streams[0]);
  const Future second = dispatch_noop(streams[0]);
  node->before_call = [this](const std::string& function) {
    if (function != "cuEventQuery") return;
    if (++query_count == 1) {
      node->injected_errors.clear();
    } else {
      inject_fault();
    }
  };
  CHECK(wait_for_result(device.lost()) == errc::illegal_address);
  CHECK(wait_for_result(first) == error_code{});
  CHECK(wait_for_result(second) == errc::illegal_address);
}

TEST_CASE_METHOD(FaultFixture, "a fault during a callable does not fail work that the counter covers") {
  // Blocks the progress thread in its health check, after it has polled the counter.
  node->before_call = [this](const std::string& function) {
    if (function != "cuStreamQuery" || query_count++ > 0) return;
    is_progress_blocked = true;
    is_progress_blocked.wait(true);
  };
  const Future first = dispatch_noop(streams[0]);
  REQUIRE(wait_until([&] { return is_progress_blocked.load(); }));
  streams[0].cuda_stream();
  const Future second = dispatch_noop(streams[0]);
  const Future faulting = streams[0].native({}, [this, second](Native&) {
    inject_fault();
    is_progress_blocked = false;
    is_progress_blocked.notify_one();
    wait_until([&] { return detail::is_reached(second.point()); });  // Unlike a wait, it does not poll.
  });
  CHECK(wait_for_result(faulting) == errc::illegal_address);
  CHECK(wait_for_result(first) == error_code{});
  CHECK(wait_for_result(second) == error_code{});
}
