#include "library_fixture.hpp"

#include "kernel_log.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <future>

namespace {

/// Each slice has its own green context, whose id a traced fill reveals.
void check_slice_isolation([[maybe_unused]] const Workload& workload, [[maybe_unused]] const Group& slices) {
#ifdef GANTRY_HAS_CUPTI
  const auto trace_fill = [](const Stream& stream) {
    return trace_kernels_by_context([&] { stream.allocate<int>(1), stream.done().wait(); });
  };
  const Stream stream = slices[1].stream();
  const KernelsByContext slice_kernels = trace_fill(stream);
  if (slice_kernels.empty())
    SKIP("CUPTI cannot trace this GPU, so it is not known where a slice's kernels ran");
  const unsigned context = slice_kernels.begin()->first;
  REQUIRE_FALSE(trace_fill(slices[0].stream()).contains(context));

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  KernelsByContext actual = trace_kernels_by_context([&] { workload(stream, random); });
  CHECK(std::ranges::any_of(actual[context],
                            [](const std::string& name) { return !name.starts_with("gantry_"); }));
  actual.erase(context);
  for (const auto& [other, kernels] : actual) FAIL_CHECK(*kernels.begin() << " ran outside its slice");
#endif
}

}  // namespace

Topology open_gpu(const std::string& settings) {
  static const Instance instance = Instance::discover();
  if (instance.physical_devices().empty()) SKIP("this machine has no GPU");
  cudaSetDevice(0);  // Retains the primary context and the libraries' loaded kernels across tests.
  return instance.open(
      plan(parse_config("groups: {main: {count: 1, " + settings + "}}"), instance.machine()));
}

void check_on_gpu_and_slices(const Workload& workload, double tolerance) {
  const int slices = GENERATE(1, 4);
  CAPTURE(slices);
  Topology topology = open_gpu(slices == 1 ? "streams: 4" : "streams: 2, slices: 4");
  std::vector<std::future<double>> errors;
  for (const Device& device : topology.devices()) {
    for (std::size_t thread = 0; thread < 2 * device.streams().size(); ++thread) {
      errors.push_back(std::async(std::launch::async,
                                  [&workload, stream = device.stream(thread / 2), seed = errors.size()] {
                                    std::mt19937 random(seed);
                                    return std::max(workload(stream, random), workload(stream, random));
                                  }));
    }
  }
  for (std::future<double>& error : errors) CHECK(error.get() <= tolerance);
  if (slices > 1) check_slice_isolation(workload, topology.group("main"));
  CHECK_FALSE(topology.close());
}

void check_in_subprocess(const std::string& test_name) {
  open_gpu("streams: 1");
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  CHECK(std::system(("'" + self + "' '" + test_name + "'").c_str()) == 0);
}

Floats make_small_integers(std::size_t count, std::mt19937& random) {
  Floats numbers(count);
  for (float& number : numbers) number = static_cast<float>(random() % 9) - 4;
  return numbers;
}

Floats multiply_on_host(const Floats& left, const Floats& right, int size) {
  Floats product(left.size());
  for (int column = 0; column < size; ++column) {
    for (int inner = 0; inner < size; ++inner) {
      for (int row = 0; row < size; ++row)
        product[column * size + row] += left[inner * size + row] * right[column * size + inner];
    }
  }
  return product;
}

double compute_max_error(const Floats& actual, const Floats& expected) {
  double max_error = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const double difference = std::abs(actual.at(index) - expected[index]);
    max_error = std::isnan(difference) ? INFINITY : std::max(max_error, difference);
  }
  return max_error;
}

void check_status(long status, std::source_location location) {
  if (status == 0) return;
  throw std::runtime_error("status " + std::to_string(status) + " at " + location.file_name() + ":" +
                           std::to_string(location.line()));
}
