#include <gantry/gantry.hpp>

#include <cstdio>

GANTRY_PORTABLE void saxpy(gantry::Thread thread, float a, const float* x, float* y) {
  y[thread.x] += a * x[thread.x];
}

int main() {
  gantry::Topology gpus = gantry::open("docs/examples/saxpy.yaml");  // Or throws, with every finding.
  gantry::Stream stream = gpus.group("main")[0].stream("compute");
  gantry::Buffer<float> x = stream.allocate<float>(1024), y = stream.allocate<float>(1024);
  std::vector<float> result(1024);

  stream.copy(std::vector<float>(1024, 21), x);
  stream.launch(gantry::portable<saxpy>, {4, 256}, 2.0F, x, y);
  gantry::Future done = stream.copy(y, gantry::borrow(result));
  done.async_wait([](gantry::error_code error) { std::puts(error ? "failed" : "done"); });
  done.wait();
  return result[0] == 42 ? 0 : 1;
}
