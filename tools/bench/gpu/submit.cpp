// Microseconds per kernel, from the first submission until all kernels complete.
#include "bench.hpp"

#include <random>
#include <thread>

namespace bench {
namespace {

constexpr int kernel_count = 32'000;
constexpr int list_length = 32;
constexpr int submit_round_count = 9;

std::vector<Result> compare_per_kernel(DeviceSum& sum, double target, const std::function<void()>& gantry,
                                       const std::function<void()>& baseline) {
  Result result = compare_rounds(
      "us", target, submit_round_count, [&] { return measure_duration_us(gantry) / kernel_count; },
      [&] { return measure_duration_us(baseline) / kernel_count; });
  sum.verify();
  return {result};
}

/// As task runtimes do: records a pooled event after each kernel, and a second thread polls them in order.
void launch_with_polled_events(const BenchmarkFixture& fixture, DeviceSum& sum,
                               const std::vector<cudaEvent_t>& events) {
  const int ring_size = static_cast<int>(events.size());
  std::atomic<int> recorded_count = 0;
  std::atomic<int> handled_count = 0;
  const std::jthread poller([&] {
    cudaSetDevice(*fixture.gpu.gpu());
    while (handled_count < kernel_count) {
      if (handled_count < recorded_count &&
          cudaEventQuery(events[handled_count % ring_size]) != cudaErrorNotReady)
        ++handled_count;
    }
  });
  for (int index = 0; index < kernel_count; ++index, ++recorded_count) {
    while (index - handled_count >= ring_size) {
    }
    launch_baseline_add(fixture.baseline_stream, sum.buffer.data(), index);
    cudaEventRecord(events[index % ring_size], fixture.baseline_stream);
    sum.expected += index;
  }
}

/// Single-threaded variant. It polls an event only before reusing it, so driver calls never contend.
void launch_with_recycled_events(const BenchmarkFixture& fixture, DeviceSum& sum,
                                 const std::vector<cudaEvent_t>& events) {
  constexpr int ring_size = 64;
  for (int index = 0; index < kernel_count + ring_size; ++index) {
    while (index >= ring_size && cudaEventQuery(events[index % ring_size]) == cudaErrorNotReady) {
    }
    if (index >= kernel_count) continue;
    launch_baseline_add(fixture.baseline_stream, sum.buffer.data(), index);
    cudaEventRecord(events[index % ring_size], fixture.baseline_stream);
    sum.expected += index;
  }
}

std::vector<Result> measure_single_launches(BenchmarkFixture& fixture) {
  DeviceSum sum(fixture);
  std::vector<cudaEvent_t> events(1024);
  for (cudaEvent_t& event : events) check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const auto gantry = [&] {
    std::atomic<int> handled_count = 0;
    for (int index = 0; index < kernel_count; ++index) {
      fixture.stream.launch(get_add_kernel(), {1, 32}, sum.buffer, index)
          .async_wait([&handled_count](gantry::error_code) { ++handled_count; });
      sum.expected += index;
    }
    while (handled_count < kernel_count) {
    }
  };
  // The baseline is the faster of its two variants.
  const Result result = compare_rounds(
      "us", 2.5, submit_round_count, [&] { return measure_duration_us(gantry) / kernel_count; },
      [&] {
        return std::min(measure_duration_us([&] { launch_with_polled_events(fixture, sum, events); }),
                        measure_duration_us([&] { launch_with_recycled_events(fixture, sum, events); })) /
               kernel_count;
      });
  for (cudaEvent_t event : events) cudaEventDestroy(event);
  sum.verify();
  return {result};
}

/// Records and submits command buffers, calling `record(list, index)` for each kernel.
void submit_lists(const BenchmarkFixture& fixture, auto record) {
  gantry::CommandBuffer list;
  for (int index = 0; index < kernel_count; ++index) {
    record(list, index);
    if (list.size() < list_length) continue;
    fixture.stream.submit(list);
    list.clear();
  }
  fixture.stream.done().wait();
}

std::vector<Result> measure_lists(BenchmarkFixture& fixture) {
  DeviceSum sum(fixture);
  const auto gantry = [&] {
    submit_lists(fixture, [&](gantry::CommandBuffer& list, int index) {
      list.launch(get_add_kernel(), {1, 32}, sum.buffer, index);
      sum.expected += index;
    });
  };
  return compare_per_kernel(sum, 3, gantry, [&] {
    for (int index = 0; index < kernel_count; ++index) {
      launch_baseline_add(fixture.baseline_stream, sum.buffer.data(), index);
      sum.expected += index;
    }
    check_cuda(cudaStreamSynchronize(fixture.baseline_stream));
  });
}

std::vector<Result> measure_mixed_lists(BenchmarkFixture& fixture) {
  DeviceSum sum(fixture);
  decltype(&cuLaunchKernel) launch = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion("cuLaunchKernel", reinterpret_cast<void**>(&launch),
                                              CUDA_VERSION, cudaEnableLegacyStream));
  std::array<cudaFunction_t, add_variant_count> functions{};
  for (int variant = 0; variant < add_variant_count; ++variant)
    check_cuda(cudaGetFuncBySymbol(&functions.at(variant), get_add_symbol(variant)));

  std::minstd_rand random(1);
  const auto draw_launch = [&](Word value) {
    const int variant = static_cast<int>(random() % add_variant_count);
    sum.expected += value * (variant + 1);
    return std::pair(variant, static_cast<unsigned>(1 + random() % 16));
  };
  const auto gantry = [&] {
    submit_lists(fixture, [&](gantry::CommandBuffer& list, int index) {
      const auto [variant, block_count] = draw_launch(index);
      list.launch(get_add_kernel(variant), {block_count, 32}, sum.buffer, index);
    });
  };
  return compare_per_kernel(sum, 1.8, gantry, [&] {
    Word* address = sum.buffer.data();
    for (Word index = 0; index < kernel_count; ++index) {
      const auto [variant, block_count] = draw_launch(index);
      void* arguments[] = {static_cast<void*>(&address), &index};
      check_cuda(launch(functions.at(variant), block_count, 1, 1, 32, 1, 1, 0, fixture.baseline_stream,
                        arguments, nullptr));
    }
    check_cuda(cudaStreamSynchronize(fixture.baseline_stream));
  });
}

std::vector<Result> measure_replay(BenchmarkFixture& fixture) {
  DeviceSum sum(fixture);
  gantry::CommandBuffer list;
  check_cuda(cudaStreamBeginCapture(fixture.baseline_stream, cudaStreamCaptureModeThreadLocal));
  for (int index = 0; index < list_length; ++index) {
    list.launch(get_add_kernel(), {1, 32}, sum.buffer, index);
    launch_baseline_add(fixture.baseline_stream, sum.buffer.data(), index);
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaStreamEndCapture(fixture.baseline_stream, &graph));
  check_cuda(cudaGraphInstantiate(&executable, graph));

  const auto repeat = [&](auto submit) {
    for (int index = 0; index < kernel_count / list_length;
         ++index, sum.expected += list_length * (list_length - 1) / 2)
      submit();
  };
  const auto gantry = [&] {
    repeat([&] { fixture.stream.submit(list); });
    fixture.stream.done().wait();
  };
  std::vector<Result> results = compare_per_kernel(sum, 0.95, gantry, [&] {
    repeat([&] { check_cuda(cudaGraphLaunch(executable, fixture.baseline_stream)); });
    check_cuda(cudaStreamSynchronize(fixture.baseline_stream));
  });
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  return results;
}

}  // namespace

std::vector<Case> make_submit_cases() {
  return {{"submit.each", measure_single_launches},
          {"submit.list", measure_lists},
          {"submit.mixed", measure_mixed_lists},
          {"submit.replay", measure_replay}};
}

}  // namespace bench
