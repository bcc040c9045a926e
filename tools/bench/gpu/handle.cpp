// Microseconds per lookup of an existing handle, against a fixed budget.
#include "bench.hpp"

namespace bench {
namespace {

template <int Kind>
struct Counter {
  explicit Counter(gantry::Native&) {}
  int use_count = 0;
};

std::vector<Result> measure_handle_lookup(BenchmarkFixture& fixture) {
  constexpr int iteration_count = 1'000'000;
  constexpr double budget_us = 0.1;
  const RoundFunction measure_last_of_eight = [&] {
    double lookup_us = 0;
    const auto run_lookups = [&](gantry::Native& native) {
      [&]<int... Kinds>(std::integer_sequence<int, Kinds...>) {
        (native.handle<Counter<Kinds>>(), ...);
      }(std::make_integer_sequence<int, 7>{});
      native.handle<Counter<7>>().use_count = 0;
      lookup_us = measure_duration_us([&] {
                    for (int iteration = 0; iteration < iteration_count; ++iteration)
                      ++native.handle<Counter<7>>().use_count;
                  }) /
                  iteration_count;
      require(native.handle<Counter<7>>().use_count == iteration_count,
              "repeated lookups returned different handles");
    };
    fixture.stream.native({}, run_lookups).wait();
    return lookup_us;
  };
  Result result = compare_rounds("us", 1, 9, measure_last_of_eight, [] { return budget_us; });
  result.remark = "the baseline is a budget";
  return {result};
}

}  // namespace

std::vector<Case> make_handle_cases() { return {{"handle.fetch", measure_handle_lookup}}; }

}  // namespace bench
