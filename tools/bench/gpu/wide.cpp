// Workload sweep: varies one parameter at a time, and then all of them at random.
#include "workload.hpp"

#include <cstdlib>
#include <random>

namespace bench {
namespace {

std::vector<Workload> make_axis_workloads() {
  std::vector<Workload> workloads;
  for (const WaitMode wait_mode :
       {WaitMode::at_end, WaitMode::callbacks, WaitMode::blocking, WaitMode::coroutine}) {
    workloads.push_back({.wait_mode = wait_mode});
    workloads.push_back({.wait_mode = wait_mode, .core_count = 2});
    workloads.push_back({.wait_mode = wait_mode, .thread_count = 4, .stream_count = 4});
    workloads.push_back({.wait_mode = wait_mode, .kernel_us = 100});
    workloads.push_back({.wait_mode = wait_mode, .thread_count = 16, .stream_count = 16, .kernel_us = 1000});
    workloads.push_back(
        {.wait_mode = wait_mode, .thread_count = 16, .stream_count = 4, .slice_count = 4, .kernel_us = 1000});
    workloads.push_back({.wait_mode = wait_mode, .list_length = 8, .extra_op = ExtraOp::native});
  }
  workloads.push_back({.thread_count = 16});
  workloads.push_back({.thread_count = 16, .stream_count = 16});
  for (const int streams : {4, 64}) workloads.push_back({.stream_count = streams});
  for (const int slices : {2, 4}) workloads.push_back({.slice_count = slices});
  for (const int microseconds : {10, 1000, 10'000}) workloads.push_back({.kernel_us = microseconds});
  for (const int microseconds : {1, 10, 100})
    workloads.push_back({.kernel_us = microseconds, .fills_device = true});
  workloads.push_back({.stream_count = 4, .fills_device = true});
  for (const int streams : {4, 8}) {
    for (const int list : {1, 20})
      workloads.push_back({.stream_count = streams, .kernel_us = 10, .list_length = list});
  }
  for (const int bytes : {8, 256, 4096}) workloads.push_back({.argument_bytes = bytes});
  for (const ExtraOp extra : {ExtraOp::device_copy, ExtraOp::upload, ExtraOp::native}) {
    workloads.push_back({.extra_op = extra});
    workloads.push_back({.list_length = 32, .extra_op = extra});
  }
  return workloads;
}

std::vector<Workload> make_random_workloads(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&random]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  std::vector<Workload> workloads(30);
  for (Workload& workload : workloads) {
    workload = {
        .wait_mode = pick({WaitMode::at_end, WaitMode::callbacks, WaitMode::blocking, WaitMode::coroutine}),
        .thread_count = pick({1, 1, 2, 4, 16}),
        .stream_count = pick({1, 1, 2, 4, 16}),
        .slice_count = pick({1, 1, 2, 4}),
        .kernel_us = pick({1, 1, 3, 10, 100, 1000}),
        .fills_device = pick({false, true}),
        .argument_bytes = pick({8, 16, 256, 4096}),
        .list_length = pick({1, 1, 3, 20}),
        .extra_op =
            pick({ExtraOp::none, ExtraOp::none, ExtraOp::device_copy, ExtraOp::upload, ExtraOp::native}),
        .core_count = pick({0, 0, 0, 2})};
  }
  return workloads;
}

int get_env_int(const char* variable, int default_value) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : default_value;
}

}  // namespace

std::vector<Case> make_wide_cases() {
  const int round_count = get_env_int("GANTRY_BENCH_ROUNDS", 5);
  std::vector<Case> cases;
  for (const auto& [family, workloads] :
       {std::pair{"wide.axis", make_axis_workloads()},
        {"wide.random", make_random_workloads(get_env_int("GANTRY_BENCH_SEED", 1))}}) {
    for (const Workload& workload : workloads)
      cases.push_back(
          {family + format_workload_name(workload),
           [=](BenchmarkFixture&) { return std::vector{measure_workload(workload, round_count)}; }, false});
  }
  return cases;
}

}  // namespace bench
