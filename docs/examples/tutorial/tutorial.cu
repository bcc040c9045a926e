// The program of docs/tutorial.md. Run it in the directory of gantry.yaml. Given a machine file, it also
// simulates the loss of a GPU.
#include <gantry/gantry.hpp>

#include <algorithm>
#include <cstdio>
#include <numeric>

GANTRY_PORTABLE void square(gantry::Thread thread, const int* in, int* out, std::size_t count) {
  if (thread.x < count) out[thread.x] = in[thread.x] * in[thread.x];
}

std::vector<int> square_on_one_device(gantry::Device gpu, std::vector<int> numbers) {
  const std::size_t count = numbers.size();
  gantry::Stream compute = gpu.stream("compute");
  gantry::Buffer<int> in = compute.allocate<int>(count);
  gantry::Buffer<int> out = compute.allocate<int>(count);
  compute.copy(std::move(numbers), in);

  gantry::Future squared = compute.launch(gantry::portable<square>, gantry::cover(count), in, out, count);

  std::vector<int> result(count);
  gantry::Stream download = gpu.stream("download");
  download.after(squared);
  gantry::Future copied = download.copy(out, gantry::borrow(result));

  squared.async_wait([](gantry::error_code error) { std::puts(error ? "Kernel failed." : "Squared."); });
  gantry::Future shown = copied.then([&result] { std::printf("The last is %d.\n", result.back()); });
  shown.wait();
  return result;
}

std::vector<int> square_on_all_devices(gantry::Group group, const std::vector<int>& numbers) {
  std::vector<gantry::Buffer<int>> parts;
  for (const gantry::Device& gpu : group) {
    const std::size_t first = numbers.size() * gpu.index() / group.size();
    const std::size_t end = numbers.size() * (gpu.index() + 1) / group.size();
    parts.push_back(gpu.stream("compute").allocate<int>(end - first));
  }
  gantry::Future scattered = group.scatter(gantry::borrow(numbers), parts);

  for (const gantry::Device& gpu : group) {
    gantry::Buffer<int>& part = parts[gpu.index()];
    gantry::CommandBuffer step;
    step.launch(gantry::portable<square>, gantry::cover(part.size()), part, part, part.size());
    gpu.stream("compute").submit(step, {.wait = {scattered}});
  }

  std::vector<int> result(numbers.size());
  group.gather(parts, gantry::borrow(result), group.done()).wait();
  return result;
}

bool is_device_loss_reported(const char* machine_file, const std::vector<int>& numbers) {
  gantry::Simulation simulation{gantry::load_machine(machine_file)};
  gantry::Instance node = simulation.instance();
  gantry::Topology gpus = node.open(gantry::plan(gantry::load_config("gantry.yaml"), node.machine()));
  simulation.lose(0);
  try {
    square_on_all_devices(gpus.group("main"), numbers);
    return false;
  } catch (const gantry::Error& error) {
    return error.code() == gantry::errc::device_lost;
  }
}

int main(int argc, char** argv) try {
  gantry::Topology gpus = gantry::open("gantry.yaml");
  gantry::Group group = gpus.group("main");

  std::vector<int> numbers(10'000);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<int> squares(numbers.size());
  std::ranges::transform(numbers, squares.begin(), [](int number) { return number * number; });

  const bool is_correct = square_on_one_device(group[0], numbers) == squares &&
                          square_on_all_devices(group, numbers) == squares &&
                          (argc < 2 || is_device_loss_reported(argv[1], numbers));
  std::printf("%s on %zu devices.\n", is_correct ? "Correct" : "Incorrect", group.size());
  return is_correct ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
