#include "bandwidth.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace gantry::cli {

double measure_best_bandwidth(const std::function<double()>& sample, double minimum) {
  constexpr int retries = 3;
  constexpr std::chrono::milliseconds retry_delay{20};
  double best = sample();
  for (int retry = 1; retry <= retries && best < minimum; ++retry) {
    std::this_thread::sleep_for(retry * retry_delay);
    best = std::max(best, sample());
  }
  return best;
}

}  // namespace gantry::cli
