// Microseconds per step of the example heat solver on four slices.
#include "bench.hpp"
#include "heat.hpp"

#include <random>

namespace bench {
namespace {

constexpr int slice_count = 4;

__global__ void diffuse_kernel(const float* input, float* output, std::size_t width) {
  heat::diffuse({std::size_t{blockIdx.x} * blockDim.x + threadIdx.x, blockIdx.y}, input, output, width);
}

/// The same solver on CUDA streams and events. Gantry supplies only the slices' `cudaStream_t` handles.
class BaselineSolver {
 public:
  BaselineSolver(const gantry::Group& group, const std::vector<float>& plate, std::size_t width)
      : width_(width) {
    const std::size_t row_count = plate.size() / width - 2;
    for (const gantry::Device& gpu : group) {
      Band& band =
          bands_.emplace_back(Band{gpu.stream("interior").cuda_stream(), gpu.stream("edges").cuda_stream()});
      band.first_row = row_count * gpu.index() / group.size();
      band.row_count = row_count * (gpu.index() + 1) / group.size() - band.first_row;
      const std::size_t bytes = (band.row_count + 2) * width * sizeof(float);
      for (int parity = 0; parity < 2; ++parity) {
        check_cuda(cudaMalloc(&band.grids[parity], bytes));
        check_cuda(cudaMemcpy(band.grids[parity], &plate[band.first_row * width], bytes, cudaMemcpyDefault));
        check_cuda(cudaEventCreateWithFlags(&band.interior_done[parity], cudaEventDisableTiming));
        check_cuda(cudaEventCreateWithFlags(&band.edges_done[parity], cudaEventDisableTiming));
      }
    }
    check_cuda(cudaDeviceSynchronize());
  }
  BaselineSolver(const BaselineSolver&) = delete;
  BaselineSolver& operator=(const BaselineSolver&) = delete;
  ~BaselineSolver() {
    for (const Band& band : bands_) {
      for (int parity = 0; parity < 2; ++parity) {
        cudaFree(band.grids[parity]);
        cudaEventDestroy(band.interior_done[parity]);
        cudaEventDestroy(band.edges_done[parity]);
      }
    }
  }

  void step() {
    const int next_grid = 1 - current_grid_;
    for (std::size_t index = 0; index < bands_.size(); ++index) {
      const Band& band = bands_[index];
      const Band* above = index > 0 ? &bands_[index - 1] : nullptr;
      const Band* below = index + 1 < bands_.size() ? &bands_[index + 1] : nullptr;
      cudaStreamWaitEvent(band.edges, band.interior_done[current_grid_]);
      for (const Band* neighbour : {above, below}) {
        if (neighbour != nullptr) cudaStreamWaitEvent(band.edges, neighbour->edges_done[current_grid_]);
      }
      launch_diffuse(band.edges, band, 1, 1);
      launch_diffuse(band.edges, band, band.row_count, 1);
      if (above != nullptr)
        copy_row(band.edges, get_row(band, next_grid, 1), get_row(*above, next_grid, above->row_count + 1));
      if (below != nullptr)
        copy_row(band.edges, get_row(band, next_grid, band.row_count), get_row(*below, next_grid, 0));
      cudaEventRecord(band.edges_done[next_grid], band.edges);

      cudaStreamWaitEvent(band.interior, band.edges_done[current_grid_]);
      launch_diffuse(band.interior, band, 2, band.row_count - 2);
      cudaEventRecord(band.interior_done[next_grid], band.interior);
    }
    current_grid_ = next_grid;
  }

  void wait() const {
    for (const Band& band : bands_) {
      check_cuda(cudaStreamSynchronize(band.edges));
      check_cuda(cudaStreamSynchronize(band.interior));
    }
  }

  void read(std::vector<float>& plate) const {
    for (const Band& band : bands_) {
      check_cuda(cudaMemcpy(&plate[(band.first_row + 1) * width_], get_row(band, current_grid_, 1),
                            band.row_count * width_ * sizeof(float), cudaMemcpyDefault));
    }
  }

 private:
  struct Band {
    cudaStream_t interior;
    cudaStream_t edges;
    std::size_t first_row = 0;
    std::size_t row_count = 0;
    float* grids[2] = {};
    cudaEvent_t interior_done[2] = {};
    cudaEvent_t edges_done[2] = {};
  };

  float* get_row(const Band& band, int grid, std::size_t index) const {
    return band.grids[grid] + index * width_;
  }

  void launch_diffuse(cudaStream_t stream, const Band& band, std::size_t first_row, std::size_t count) const {
    const gantry::Shape shape = gantry::cover({width_, count});
    diffuse_kernel<<<dim3(shape.grid.x, shape.grid.y), shape.block.x, 0, stream>>>(
        get_row(band, current_grid_, first_row - 1), get_row(band, 1 - current_grid_, first_row), width_);
  }

  void copy_row(cudaStream_t stream, const float* from, float* to) const {
    cudaMemcpyAsync(to, from, width_ * sizeof(float), cudaMemcpyDeviceToDevice, stream);
  }

  std::size_t width_;
  std::vector<Band> bands_;
  int current_grid_ = 0;
};

std::vector<Result> measure_solver(std::size_t width, int step_count, double target) {
  std::vector<float> plate(width * width);
  std::minstd_rand random;
  for (float& cell : plate) cell = static_cast<float>(random() % 100);
  std::vector<float> baseline_plate = plate;

  const std::string group_keys = "slices: " + std::to_string(slice_count) +
                                 ", streams: {interior: 1, edges: {count: 1, priority: high}}";
  const gantry::Topology gantry_topology = open_topology(group_keys);
  const gantry::Topology baseline_topology = open_topology(group_keys);
  heat::Solver solver(gantry_topology.group("main"), plate, width);
  BaselineSolver baseline_solver(baseline_topology.group("main"), plate, width);

  const auto measure_step_time = [step_count](const auto& step, const auto& wait) {
    const double start = get_time_us();
    for (int index = 0; index < step_count; ++index) step();
    wait();
    return (get_time_us() - start) / step_count;
  };
  const Result result = compare_rounds(
      "us", target, 7,
      [&] {
        return measure_step_time([&] { solver.step(); },
                                 [&] { gantry_topology.group("main").done().wait(); });
      },
      [&] { return measure_step_time([&] { baseline_solver.step(); }, [&] { baseline_solver.wait(); }); });
  solver.read(plate);
  baseline_solver.read(baseline_plate);
  require(plate == baseline_plate, "the results of the Gantry and baseline solvers differ");
  return {result};
}

}  // namespace

std::vector<Case> make_heat_cases() {
  return {{"app.heat.small", [](BenchmarkFixture&) { return measure_solver(512, 400, 2); }},
          {"app.heat.large", [](BenchmarkFixture&) { return measure_solver(16384, 20, 0.98); }}};
}

}  // namespace bench
