// The real NCCL. These cases have one rank; nccl_two_ranks_test.cpp and tests/handles have more.
#include "library_fixture.hpp"

#include <gantry/libraries/nccl.hpp>

#include <future>

namespace {

template <class T>
std::vector<Buffer<T>> make_buffer_list(Buffer<T> buffer) {
  std::vector<Buffer<T>> all;
  all.push_back(std::move(buffer));
  return all;
}

}  // namespace

TEST_CASE("a one-rank all-reduce matches the host, from several streams and threads", "[nccl]") {
  Topology topology = open_gpu("streams: {first: 1, second: 1}");
  const Group group = topology.group("main");
  const std::array communicators{Communicator(group, {.streams = "first", .timeout = 60s}),
                                 Communicator(group, {.streams = "second", .timeout = 60s})};
  std::array<std::future<double>, 6> errors;
  for (std::size_t thread = 0; thread < errors.size(); ++thread) {
    errors[thread] = std::async(std::launch::async, [&communicator = communicators[thread % 2], thread] {
      const Stream stream = communicator.streams()[0];
      std::mt19937 random(thread);
      double error = 0;
      for (const ncclRedOp_t op : {ncclSum, ncclMax, ncclAvg, ncclProd}) {
        const Floats numbers = make_small_integers(100'000, random);
        auto to = make_buffer_list(stream.allocate<float>(numbers.size()));
        communicator.all_reduce(make_buffer_list(upload(stream, numbers)), to, op);
        error = std::max(error, compute_max_error(download(stream, to[0]), numbers));
      }
      return error;
    });
  }
  for (std::future<double>& error : errors) CHECK(error.get() == 0);
  CHECK_FALSE(topology.close());
}

TEST_CASE("the other collectives, and a send, transfer data", "[nccl]") {
  const Topology topology = open_gpu("streams: 1");
  const Stream stream = topology.devices()[0].stream();
  const Communicator communicator(topology.group("main"),
                                  CommunicatorId::parse(CommunicatorId::generate().text()), {0, 1},
                                  {.timeout = 60s});
  const std::vector<std::int64_t> numbers{-3, 1LL << 40, 5};
  std::array<std::vector<Buffer<std::int64_t>>, 5> stages{make_buffer_list(upload(stream, numbers))};
  for (auto& stage : std::span(stages).subspan(1))
    stage = make_buffer_list(stream.allocate<std::int64_t>(numbers.size()));

  communicator.reduce(stages[0], stages[1], 0);
  communicator.reduce_scatter(stages[1], stages[2]);
  communicator.all_gather(stages[2], stages[3]);
  communicator.broadcast(stages[3], 0);
  communicator.native({{reads(stages[3][0]), writes(stages[4][0])}}, [&](std::size_t, ncclComm_t rank,
                                                                         cudaStream_t raw_stream) {
    const ncclResult_t sent = ncclSend(stages[3][0].data(), numbers.size(), ncclInt64, 0, rank, raw_stream);
    return sent != ncclSuccess
               ? sent
               : ncclRecv(stages[4][0].data(), numbers.size(), ncclInt64, 0, rank, raw_stream);
  });
  CHECK(download(stream, stages[4][0]) == numbers);

  auto halves = make_buffer_list(upload(stream, std::vector<__half>(8, __half(1.5F))));
  communicator.all_reduce(halves, halves, ncclAvg);
  CHECK(static_cast<float>(download(stream, halves[0]).at(7)) == 1.5F);
}

TEST_CASE("the real NCCL is aborted cleanly", "[nccl]") {
  Topology topology = open_gpu("streams: 1");
  const Group group = topology.group("main");
  const Stream stream = group[0].stream();
  auto buffers = make_buffer_list(upload(stream, Floats{1, 2}));
  error_code error;

  SECTION("when a rank never joins") {
    Communicator(group, CommunicatorId::generate(), {0, 2}, {.timeout = 1s}).ready().wait_for(60s, error);
    CHECK(error == errc::timed_out);
  }
  SECTION("when it rejects a call") {
    const auto send_to_invalid_rank = [&](std::size_t, ncclComm_t rank, cudaStream_t raw_stream) {
      return ncclSend(buffers[0].data(), 2, ncclFloat32, 7, rank, raw_stream);
    };
    Communicator(group).native({{reads(buffers[0])}}, send_to_invalid_rank).wait_for(60s, error);
    CHECK(error == errc::callable_failed);
  }
  REQUIRE(stream.done().ready());
  stream.recover();
  Communicator(group).all_reduce(buffers, buffers);
  CHECK(download(stream, buffers[0]) == Floats{1, 2});
  CHECK_FALSE(topology.close());
}

TEST_CASE("NCCL faults", "[.]") {
  Topology topology = open_gpu("streams: 1");
  const Communicator communicator(topology.group("main"));
  const auto send_invalid_address = [](std::size_t, ncclComm_t rank, cudaStream_t raw_stream) {
    ncclSend(reinterpret_cast<void*>(4096), 64, ncclFloat32, 0, rank, raw_stream);
    return ncclRecv(reinterpret_cast<void*>(8192), 64, ncclFloat32, 0, rank, raw_stream);
  };
  error_code error;
  communicator.native({{}}, send_invalid_address).wait_for(60s, error);
  CHECK(error == errc::illegal_address);
  CHECK(communicator.failure());
  CHECK_FALSE(topology.close());
}

TEST_CASE("a fault in NCCL's own kernel aborts the communicator", "[nccl][faults]") {
  check_in_subprocess("NCCL faults");
}
