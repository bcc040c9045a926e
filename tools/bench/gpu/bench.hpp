#pragma once

#include "kernels.hpp"

#include <gantry/gantry.hpp>

#include <atomic>
#include <cmath>
#include <source_location>

namespace bench {

/// Statistics of one implementation: Gantry or the baseline.
struct Summary {
  double median = 0;
  double p99 = NAN;    ///< The slow tail: the 99th percentile of a time, or the 1st of a rate.
  double cores = NAN;  ///< CPU time divided by wall time.
};

struct Result {
  std::string name;
  Summary gantry;
  Summary baseline;
  std::string unit;
  double ratio = 0;  ///< Speedup over the baseline: above 1, Gantry is faster.
  double target = 0;
  bool meets_target = true;
  std::string remark;
  double warmup_ratio = 0;  ///< `ratio` of the warm-up round.
};

/// The GPU under test, with one Gantry stream and one CUDA stream for the baselines.
struct BenchmarkFixture {
  BenchmarkFixture();
  BenchmarkFixture(const BenchmarkFixture&) = delete;
  BenchmarkFixture& operator=(const BenchmarkFixture&) = delete;
  ~BenchmarkFixture();

  gantry::Topology topology;
  gantry::Device gpu;
  gantry::Stream stream;
  cudaStream_t baseline_stream = nullptr;
};

/// Opens a new topology on the first GPU. `group_keys` is YAML that is added to its group `main`.
gantry::Topology open_topology(const std::string& group_keys);

struct Case {
  std::string name;
  std::function<std::vector<Result>(BenchmarkFixture&)> run;
  bool runs_by_default = true;
  std::function<Result()> run_before_cuda_init;  ///< If set, replaces `run`.
};

std::vector<Case> make_submit_cases();
std::vector<Case> make_complete_cases();
std::vector<Case> make_alloc_cases();
std::vector<Case> make_copy_cases();
std::vector<Case> make_handle_cases();
std::vector<Case> make_current_cases();
std::vector<Case> make_check_cases();
std::vector<Case> make_soak_cases();
std::vector<Case> make_heat_cases();
std::vector<Case> make_open_cases();
std::vector<Case> make_wide_cases();

/// Reads the steady clock.
double get_time_us();
/// Includes all threads of the process and its terminated children.
double get_cpu_time_us();
double measure_duration_us(const std::function<void()>& function);
double compute_quantile(std::vector<double> samples, double fraction);

/// Runs one round and returns its measurement.
using RoundFunction = std::function<double()>;
/// Alternates `gantry` and `baseline`, after one warm-up round of each, and compares their medians.
/// A `unit` that ends in "/s" is a rate, for which higher is better.
Result compare_rounds(const std::string& unit, double target, int round_count, const RoundFunction& gantry,
                      const RoundFunction& baseline);

/// A round's measurement is the median of `sample_count` latencies. `p99` covers the samples of all rounds.
Result compare_latency(double target, int round_count, int sample_count, const RoundFunction& gantry,
                       const RoundFunction& baseline);

/// Both throw `std::runtime_error` on failure.
void require(bool condition, const char* message);
void check_cuda(int cuda_status, std::source_location location = std::source_location::current());

/// An accumulator in device memory that kernels add to, and its expected value.
class DeviceSum {
 public:
  explicit DeviceSum(const BenchmarkFixture& fixture)
      : stream_(fixture.stream), buffer(stream_.allocate<Word>(1)) {
    stream_.done().wait();
  }
  /// Throws unless the sum equals `expected`. All kernels must have completed.
  void verify() const;

 private:
  gantry::Stream stream_;

 public:
  gantry::Buffer<Word> buffer;
  Word expected = 0;
};

}  // namespace bench
