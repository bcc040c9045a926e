// Latency until the application is notified of a kernel's completion.
#include "bench.hpp"

#include <random>
#include <thread>

namespace bench {
namespace {

std::vector<Result> measure_handler_latency(BenchmarkFixture& fixture) {
  std::atomic<double> handled_at = 0;
  const auto measure_until_handled = [&handled_at](auto submit) {
    handled_at = 0;
    const double start = get_time_us();
    submit();
    while (handled_at == 0) {
    }
    return handled_at - start;
  };
  const auto gantry = [&] {
    fixture.stream.launch(get_empty_kernel(), {1, 1}).async_wait([&handled_at](gantry::error_code) {
      handled_at = get_time_us();
    });
  };
  const auto baseline = [&] {
    launch_baseline_empty(fixture.baseline_stream);
    check_cuda(cudaLaunchHostFunc(
        fixture.baseline_stream, [](void* time) { *static_cast<std::atomic<double>*>(time) = get_time_us(); },
        &handled_at));
  };
  const RoundFunction sample_gantry = [&] { return measure_until_handled(gantry); };
  const RoundFunction sample_baseline = [&] { return measure_until_handled(baseline); };
  const auto add_idle_delay = [](const RoundFunction& sample) {
    return [sample] {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      return sample();
    };
  };
  Result cold = compare_latency(0, 9, 40, add_idle_delay(sample_gantry), add_idle_delay(sample_baseline));
  cold.name = ".cold";
  return {compare_latency(2, 9, 1000, sample_gantry, sample_baseline), cold};
}

std::vector<Result> measure_wait_latency(BenchmarkFixture& fixture) {
  const auto gantry = [&] {
    const double start = get_time_us();
    fixture.stream.launch(get_empty_kernel(), {1, 1}).wait();
    return get_time_us() - start;
  };
  return {compare_latency(0.95, 9, 1000, gantry, [&] {
    const double start = get_time_us();
    launch_baseline_empty(fixture.baseline_stream);
    check_cuda(cudaStreamSynchronize(fixture.baseline_stream));  // Spins under `cudaDeviceScheduleAuto`.
    return get_time_us() - start;
  })};
}

std::vector<Result> measure_long_kernel_latency(BenchmarkFixture& fixture) {
  gantry::HostBuffer<Word> completion_flag = fixture.gpu.allocate_pinned<Word>(1);
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
  std::minstd_rand random(1);
  Word token = 0;
  const auto gantry = [&] {
    fixture.stream
        .launch(get_spin_kernel(), {1, 1}, 1'500'000 + random() % 1'000'000, completion_flag, ++token)
        .wait();
  };
  const auto baseline = [&] {
    launch_baseline_spin(fixture.baseline_stream, 1'500'000 + random() % 1'000'000, completion_flag.data(),
                         ++token);
    check_cuda(cudaEventRecord(event, fixture.baseline_stream));
    check_cuda(cudaEventSynchronize(event));
  };

  // A spinning thread records the actual completion time of each kernel.
  std::atomic<double> completed_at = 0;
  std::atomic<Word> observed_token = 0;
  std::jthread observer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Word current_token = std::atomic_ref(*completion_flag.data());
      if (current_token == observed_token) continue;
      completed_at = get_time_us();
      observed_token = current_token;
    }
  });
  const auto measure_wakeup_latency = [&](const auto& run) {
    run();
    const double returned_at = get_time_us();
    while (observed_token != token) {
    }
    return returned_at - completed_at;
  };
  Result result = compare_latency(
      1.5, 9, 40, [&] { return measure_wakeup_latency(gantry); },
      [&] { return measure_wakeup_latency(baseline); });
  observer = {};

  // CPU usage is measured separately, since `observer` occupies a core.
  const auto measure_cores = [](const auto& run) {
    const double cpu_start = get_cpu_time_us();
    const double wall_us = measure_duration_us([&] {
      for (int index = 0; index < 500; ++index) run();
    });
    return (get_cpu_time_us() - cpu_start) / wall_us;
  };
  result.gantry.cores = measure_cores(gantry);
  result.baseline.cores = measure_cores(baseline);
  result.remark = "on at most 0.15 cores";
  result.meets_target &= result.gantry.cores <= 0.15;
  cudaEventDestroy(event);
  return {result};
}

}  // namespace

std::vector<Case> make_complete_cases() {
  return {{"complete.handler", measure_handler_latency},
          {"complete.wait", measure_wait_latency},
          {"complete.long", measure_long_kernel_latency}};
}

}  // namespace bench
