// Microseconds per `make_current` on a GPU that is already current. The limit is 0.1.
#include "bench.hpp"

#include <gantry/cuda.hpp>

#include <format>

namespace bench {
namespace {

RoundFunction make_call_round(auto call) {
  constexpr int call_count = 200'000;
  return [call] {
    return measure_duration_us([&] {
             for (int index = 0; index < call_count; ++index) call();
           }) /
           call_count;
  };
}

std::vector<Result> measure_make_current(BenchmarkFixture& fixture) {
  constexpr double limit_us = 0.1;
  const int ordinal = *fixture.gpu.gpu();
  Result result = compare_rounds("us", 0, 9, make_call_round([&] { fixture.gpu.cuda().make_current(); }),
                                 make_call_round([=] { check_cuda(cudaSetDevice(ordinal)); }));
  require(fixture.gpu.cuda().is_current(), "the GPU is not current");
  result.meets_target = result.gantry.median < limit_us;
  result.remark = std::format("must be under {} us", limit_us);
  return {result};
}

}  // namespace

std::vector<Case> make_current_cases() { return {{"current", measure_make_current}}; }

}  // namespace bench
