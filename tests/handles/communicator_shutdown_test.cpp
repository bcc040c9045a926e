// Closing and aborting while NCCL blocks, and a communicator in a forked child.
#include "communicator_fixture.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <future>

namespace {

/// Blocks the first call of an NCCL function for its own lifetime, as a stalled remote rank can.
class BlockedCall {
 public:
  BlockedCall(const Node& node, const std::string& blocked_function) {
    node->before_call = [blocked_function, released = release_.get_future().share(),
                         is_taken = std::make_shared<std::atomic<bool>>()](const std::string& function) {
      if (function == blocked_function && !is_taken->exchange(true)) released.wait_for(2 * test_timeout);
    };
  }

 private:
  std::promise<void> release_;  ///< Its destructor makes the future ready.
};

}  // namespace

TEST_CASE("close returns and frees nothing while ncclCommDestroy blocks", "[nccl]") {
  CommunicatorFixture cluster;
  const BlockedCall blocked(cluster.node, "ncclCommDestroy");
  {
    const Communicator communicator(cluster.group);
    communicator.ready().wait_for(test_timeout);
    CHECK(cluster.topology.close(10ms) == errc::timed_out);
    CHECK(wait_until([&] { return cluster.count_live_ranks() == 1; }));
  }
  CHECK(cluster.node->count_calls("cuMemPoolDestroy") == 0);
}

TEST_CASE("an operation fails and the other ranks are aborted while one ncclCommAbort blocks", "[nccl]") {
  CommunicatorFixture cluster;
  const Communicator communicator(cluster.group);
  Buffers buffers = upload(cluster.group, Table(3, {1}));
  cluster.group.done().wait_for(test_timeout);
  const Timeline gate = cluster.block_member(2);
  const Future done = communicator.all_reduce(buffers, buffers);
  REQUIRE(wait_until([&] { return cluster.count_pending_operations() == 2; }));

  const BlockedCall blocked(cluster.node, "ncclCommAbort");
  communicator.abort();
  gate.signal(1);
  CHECK(wait_for_result(done) == boost::asio::error::operation_aborted);
  CHECK(wait_until([&] { return cluster.count_live_ranks() == 1; }));
}

TEST_CASE("an operation that NCCL may still launch stays pending while ncclCommAbort blocks", "[nccl]") {
  CommunicatorFixture cluster;
  const Communicator communicator(cluster.make_subgroup(0, 1));
  communicator.ready().wait_for(test_timeout);
  Future done;
  {
    const BlockedCall blocked(cluster.node, "ncclCommAbort");
    done = communicator.native({{}}, [&](std::size_t, ncclComm_t, cudaStream_t) {
      communicator.abort();  // So the group is never polled.
      return ncclInProgress;
    });
    CHECK(catch_error([&] { done.wait_for(2500ms); }).code() == errc::timed_out);
  }
  CHECK(wait_for_result(done) == boost::asio::error::operation_aborted);
}

TEST_CASE("close finalizes the communicators of all streams concurrently", "[nccl]") {
  CommunicatorFixture cluster;
  const Communicator first(cluster.make_subgroup(0, 1));
  const Communicator second(cluster.make_subgroup(1, 1));
  cluster.group.done().wait_for(test_timeout);
  std::atomic<int> call_count = 0;
  std::atomic<int> overlap_count = 0;
  cluster.node->before_call = [&](const std::string& function) {
    if (function != "ncclCommFinalize") return;
    ++call_count;
    if (wait_until([&] { return call_count == 2; })) ++overlap_count;
  };
  CHECK_FALSE(cluster.topology.close(2 * test_timeout));
  CHECK(overlap_count == 2);
  cluster.node->before_call = nullptr;
}

TEST_CASE("a forked child gets an error from an inherited communicator, and can destroy it", "[nccl]") {
  CommunicatorFixture cluster;
  std::optional<Communicator> communicator(std::in_place, cluster.group);
  Buffers buffers = upload(cluster.group, Table(3, {1}));
  cluster.group.done().wait_for(test_timeout);
  // A thread that allocates during `fork` can leave a sanitizer's allocator locked in the child.
  for (const Device& device : cluster.group) device.run([] {}).wait();
  std::this_thread::sleep_for(50ms);

  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const std::function<void()> calls[] = {[&] { communicator->abort(); }, [&] { communicator->failure(); },
                                           [&] { communicator->all_reduce(buffers, buffers); },
                                           [&] { Communicator{cluster.group}; }};
    int failure_count = 0;
    for (const auto& call : calls) failure_count += catch_error(call).code() == errc::closed ? 0 : 1;
    communicator.reset();
    _exit(failure_count);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  communicator->all_reduce(buffers, buffers);
  CHECK(download(cluster.group, buffers) == Table(3, {3}));
}
