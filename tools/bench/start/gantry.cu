// Prints the steady clock, in nanoseconds, when the first kernel of a new process completes.
#include <gantry/gantry.hpp>

#include <cstdio>

__global__ void first_kernel() {}

int main() try {
  const gantry::Topology gpus = gantry::open(gantry::parse_config("groups: {main: {count: 1}}"));
  gpus.group("main")[0].stream().launch(first_kernel, {1, 1}).wait();
  std::printf("%ld\n", std::chrono::steady_clock::now().time_since_epoch().count());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
