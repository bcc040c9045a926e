// Microseconds per allocation and free, against the driver's pool with an unlimited release threshold.
#include "bench.hpp"

#include <barrier>
#include <random>
#include <thread>

namespace bench {
namespace {

constexpr gantry::AllocateOptions unzeroed{.zero = false};

class ScopedRetainingPool {
 public:
  explicit ScopedRetainingPool(const BenchmarkFixture& fixture) {
    check_cuda(cudaDeviceGetDefaultMemPool(&pool_, *fixture.gpu.gpu()));
    std::uint64_t release_threshold = UINT64_MAX;
    check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &release_threshold));
  }
  ScopedRetainingPool(const ScopedRetainingPool&) = delete;
  ScopedRetainingPool& operator=(const ScopedRetainingPool&) = delete;
  ~ScopedRetainingPool() {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
  }

 private:
  cudaMemPool_t pool_ = nullptr;
};

RoundFunction make_round(
    int iteration_count, auto operation, const std::function<void()>& synchronize = [] {}) {
  return [=] {
    return measure_duration_us([&] {
             for (int index = 0; index < iteration_count; ++index) operation();
             synchronize();
           }) /
           iteration_count;
  };
}

void allocate_and_free_gantry(const gantry::Stream& stream) {
  require(stream.allocate<char>(1 << 20, unzeroed).data() != nullptr,
          "a 1 MiB allocation returned a null pointer");
}

void allocate_and_free_baseline(cudaStream_t stream) {
  void* data = nullptr;
  check_cuda(cudaMallocAsync(&data, 1 << 20, stream));
  check_cuda(cudaFreeAsync(data, stream));
}

std::vector<Result> measure_same_size(BenchmarkFixture& fixture) {
  const ScopedRetainingPool pool(fixture);
  return {compare_rounds("us", 10, 9, make_round(50'000, [&] { allocate_and_free_gantry(fixture.stream); }),
                         make_round(50'000, [&] { allocate_and_free_baseline(fixture.baseline_stream); }))};
}

std::vector<Result> measure_mixed_sizes(BenchmarkFixture& fixture) {
  const ScopedRetainingPool pool(fixture);
  std::vector<gantry::Buffer<char>> gantry_buffers(1000);
  std::vector<void*> baseline_pointers(gantry_buffers.size());
  std::minstd_rand random(1);
  const auto draw_size = [&] { return 256 + random() % ((4 << 20) - 255); };
  const auto gantry = [&] {
    gantry::Buffer<char>& buffer = gantry_buffers[random() % gantry_buffers.size()];
    buffer.reset();
    buffer = fixture.stream.allocate<char>(draw_size(), unzeroed);
  };
  const Result result =
      compare_rounds("us", 8, 9, make_round(50'000, gantry), make_round(50'000, [&] {
                       void*& data = baseline_pointers[random() % baseline_pointers.size()];
                       if (data != nullptr) check_cuda(cudaFreeAsync(data, fixture.baseline_stream));
                       check_cuda(cudaMallocAsync(&data, draw_size(), fixture.baseline_stream));
                     }));
  for (void* data : baseline_pointers) cudaFreeAsync(data, fixture.baseline_stream);
  return {result};
}

std::vector<Result> measure_threads(BenchmarkFixture& fixture) {
  const ScopedRetainingPool pool(fixture);
  const std::vector<gantry::Stream> gantry_streams = fixture.gpu.streams();
  std::vector<cudaStream_t> baseline_streams(gantry_streams.size());
  for (cudaStream_t& stream : baseline_streams)
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  const auto make_parallel_round = [&](int iteration_count, auto allocate_and_free) -> RoundFunction {
    return [&, iteration_count, allocate_and_free] {
      std::barrier start_barrier(std::ssize(gantry_streams) + 1);
      std::vector<std::jthread> threads;
      threads.reserve(gantry_streams.size());
      for (std::size_t thread_index = 0; thread_index < gantry_streams.size(); ++thread_index) {
        threads.emplace_back([&, thread_index] {
          cudaSetDevice(*fixture.gpu.gpu());
          start_barrier.arrive_and_wait();
          for (int iteration = 0; iteration < iteration_count; ++iteration) allocate_and_free(thread_index);
        });
      }
      start_barrier.arrive_and_wait();
      return measure_duration_us([&] { threads.clear(); }) /
             static_cast<double>(iteration_count * gantry_streams.size());
    };
  };
  const Result result = compare_rounds(
      "us", 100, 5,
      make_parallel_round(
          1'000'000,
          [&](std::size_t thread_index) { allocate_and_free_gantry(gantry_streams[thread_index]); }),
      make_parallel_round(5000, [&](std::size_t thread_index) {
        allocate_and_free_baseline(baseline_streams[thread_index]);
      }));
  for (cudaStream_t stream : baseline_streams) cudaStreamDestroy(stream);
  return {result};
}

std::vector<Result> measure_zeroed(BenchmarkFixture& fixture) {
  constexpr std::size_t bytes = 64 << 10;
  const ScopedRetainingPool pool(fixture);
  DeviceSum sum(fixture);
  const auto gantry = [&] {
    fixture.stream.launch(get_increment_kernel(), {1, 1}, fixture.stream.allocate<Word>(bytes / sizeof(Word)),
                          sum.buffer);
    ++sum.expected;
  };
  const auto baseline = [&] {
    void* data = nullptr;
    check_cuda(cudaMallocAsync(&data, bytes, fixture.baseline_stream));
    check_cuda(cudaMemsetAsync(data, 0, bytes, fixture.baseline_stream));
    launch_baseline_increment(fixture.baseline_stream, static_cast<Word*>(data), sum.buffer.data());
    check_cuda(cudaFreeAsync(data, fixture.baseline_stream));
    ++sum.expected;
  };
  const Result result = compare_rounds(
      "us", 2, 9, make_round(10'000, gantry, [&] { fixture.stream.done().wait(); }),
      make_round(10'000, baseline, [&] { check_cuda(cudaStreamSynchronize(fixture.baseline_stream)); }));
  sum.verify();
  return {result};
}

}  // namespace

std::vector<Case> make_alloc_cases() {
  return {{"alloc.same", measure_same_size},
          {"alloc.mixed", measure_mixed_sizes},
          {"alloc.threads", measure_threads},
          {"alloc.zeroed", measure_zeroed}};
}

}  // namespace bench
