// Runs the heat solver on the available GPUs, or in simulation, and compares it with a serial reference.
#include "heat.hpp"

#include <algorithm>
#include <cstdio>
#include <random>

namespace {

constexpr std::size_t width = 512;
constexpr int step_count = 400;

gantry::Topology open_node() {
  gantry::Config config = gantry::load_config(GANTRY_SOURCE "/docs/examples/heat.yaml");
  gantry::Instance node = gantry::Instance::discover();
  const auto gpus = std::ranges::count(node.physical_devices(), true, &gantry::PhysicalDevice::visible);
  if (gpus == 0) {
    std::puts("No GPU found; simulating a node of 8 H100s.");
    node = gantry::Simulation(gantry::load_machine(GANTRY_SOURCE "/config/machines/8xh100-nvswitch.yaml"))
               .instance();
  } else if (gpus == 1) {
    std::printf("Running on 4 slices of one %s.\n", node.physical_devices()[0].model.c_str());
    config.groups[0].slices = 4;
  } else {
    std::printf("Running on %td GPUs.\n", gpus);
  }
  return node.open(gantry::plan(config, node.machine()));
}

void show_progress(int step) {
  const std::string bar(40 * step / step_count, '#');
  std::printf("\r[%-40s] step %d of %d%s", bar.c_str(), step, step_count, step == step_count ? "\n" : "");
  std::fflush(stdout);
}

std::vector<float> solve_serially(std::vector<float> current) {
  std::vector<float> next = current;
  for (int step = 0; step < step_count; ++step, current.swap(next)) {
    for (std::size_t row = 1; row + 1 < current.size() / width; ++row) {
      for (std::size_t index = row * width + 1; index + 1 < (row + 1) * width; ++index) {
        next[index] = 0.25F * ((current[index - 1] + current[index + 1]) +
                               (current[index - width] + current[index + width]));
      }
    }
  }
  return current;
}

}  // namespace

int main() try {
  std::vector<float> initial(width * width);
  std::ranges::generate(
      initial, [random = std::minstd_rand()]() mutable { return static_cast<float>(random() % 100); });
  std::vector<float> plate = initial;

  gantry::Topology gpus = open_node();
  heat::Solver solver(gpus.group("grid"), plate, width);
  for (int step = 1; step <= step_count; ++step) {
    const gantry::Future done = solver.step();
    if (step % 40 != 0) continue;
    done.async_wait([step](gantry::error_code error) {
      if (!error) show_progress(step);
    });
  }
  solver.read(plate);
  gpus.close();  // Runs the remaining handlers.

  const bool is_correct = plate == solve_serially(initial);
  std::puts(is_correct ? "The result matches the serial reference exactly."
                       : "The result differs from the serial reference.");
  return is_correct ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
