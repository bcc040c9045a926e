#include "bench.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <format>

namespace bench {

gantry::Topology open_topology(const std::string& group_keys) {
  return gantry::open(gantry::parse_config("groups: {main: {count: 1, " + group_keys + "}}"));
}

BenchmarkFixture::BenchmarkFixture()
    : topology(open_topology("streams: 8, pinned: 2GiB")),
      gpu(topology.group("main")[0]),
      stream(gpu.stream()) {
  require(!topology.simulated(), "the benchmark requires a physical GPU, but the topology is simulated");
  check_cuda(cudaSetDevice(*gpu.gpu()));
  check_cuda(cudaStreamCreateWithFlags(&baseline_stream, cudaStreamNonBlocking));
}

BenchmarkFixture::~BenchmarkFixture() { cudaStreamDestroy(baseline_stream); }

double get_time_us() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

double get_cpu_time_us() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  rusage children{};
  getrusage(RUSAGE_CHILDREN, &children);
  return static_cast<double>(time.tv_sec + children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1e6 +
         static_cast<double>(children.ru_utime.tv_usec + children.ru_stime.tv_usec) +
         static_cast<double>(time.tv_nsec) / 1e3;
}

double measure_duration_us(const std::function<void()>& function) {
  const double start = get_time_us();
  function();
  return get_time_us() - start;
}

double compute_quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  return samples.at(static_cast<std::size_t>(fraction * static_cast<double>(samples.size())));
}

Result compare_rounds(const std::string& unit, double target, int round_count, const RoundFunction& gantry,
                      const RoundFunction& baseline) {
  const bool is_time = !unit.ends_with("/s");
  struct Recorder {
    std::vector<double> samples;
    double cpu_us = 0;
    double wall_us = 0;

    void run(const RoundFunction& round) {
      const double cpu_start = get_cpu_time_us();
      wall_us += measure_duration_us([&] { samples.push_back(round()); });
      cpu_us += get_cpu_time_us() - cpu_start;
    }
    Summary summarize(double tail_fraction) const {
      return {compute_quantile(samples, 0.5), compute_quantile(samples, tail_fraction), cpu_us / wall_us};
    }
  } gantry_recorder, baseline_recorder;

  const double gantry_warmup = gantry();
  const double baseline_warmup = baseline();
  for (int round = 0; round < round_count; ++round) {
    gantry_recorder.run(gantry);
    baseline_recorder.run(baseline);
  }
  const double tail_fraction = is_time ? 0.99 : 0.01;
  Result result{.gantry = gantry_recorder.summarize(tail_fraction),
                .baseline = baseline_recorder.summarize(tail_fraction),
                .unit = unit,
                .target = target};
  result.ratio = std::pow(result.gantry.median / result.baseline.median, is_time ? -1 : 1);
  result.warmup_ratio = std::pow(gantry_warmup / baseline_warmup, is_time ? -1 : 1);
  result.meets_target = result.ratio >= target;
  return result;
}

Result compare_latency(double target, int round_count, int sample_count, const RoundFunction& gantry,
                       const RoundFunction& baseline) {
  std::array<std::vector<double>, 2> all_samples;
  const auto measure_median = [sample_count](const RoundFunction& sample, std::vector<double>& recorded) {
    std::vector<double> round(sample_count);
    std::ranges::generate(round, sample);
    recorded.insert(recorded.end(), round.begin(), round.end());
    return compute_quantile(round, 0.5);
  };
  Result result = compare_rounds(
      "us", target, round_count, [&] { return measure_median(gantry, all_samples[0]); },
      [&] { return measure_median(baseline, all_samples[1]); });
  // Skips the samples of the warm-up round.
  result.gantry.p99 = compute_quantile({all_samples[0].begin() + sample_count, all_samples[0].end()}, 0.99);
  result.baseline.p99 = compute_quantile({all_samples[1].begin() + sample_count, all_samples[1].end()}, 0.99);
  return result;
}

void require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

void check_cuda(int cuda_status, std::source_location location) {
  if (cuda_status != 0)
    throw std::runtime_error(
        std::format("CUDA error {} at {}:{}", cuda_status, location.file_name(), location.line()));
}

void DeviceSum::verify() const {
  Word actual = 0;
  stream_.copy(buffer, gantry::borrow(&actual, 1)).wait();
  require(actual == expected, "the device sum differs from the expected sum");
}

}  // namespace bench
