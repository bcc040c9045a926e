#include "diagnostics/prober.hpp"
#include "runtime/state.hpp"

#include <gantry/topology.hpp>

#include <algorithm>
#include <cmath>
#include <format>

namespace gantry {
namespace {

using CopyEndpoint = std::optional<Device>;

// Large enough to amortize the launch and, within a device, to exceed the L2 cache. Simulation needs neither.
constexpr std::uint64_t same_device_copy_bytes = 1 << 30;
constexpr std::uint64_t peer_copy_bytes = 256 << 20;
constexpr std::uint64_t host_copy_bytes = 128 << 20;
constexpr std::uint64_t min_copy_bytes = 16 << 20;
constexpr std::uint64_t simulated_copy_bytes = 64 << 10;

std::uint64_t select_copy_bytes(const CopyEndpoint& from, const CopyEndpoint& to, bool simulated) {
  std::uint64_t bytes = simulated    ? simulated_copy_bytes
                        : from == to ? same_device_copy_bytes
                        : from && to ? peer_copy_bytes
                                     : host_copy_bytes;
  for (const CopyEndpoint& endpoint : {from, to})
    bytes = detail::Prober::fit_buffer_size(endpoint ? endpoint->pool() : (from ? from : to)->pinned_pool(),
                                            bytes, from == to ? 2 : 1);
  if (bytes < (simulated ? detail::min_probe_bytes : min_copy_bytes))
    throw Error(errc::out_of_memory, "the pools have too little free memory to measure bandwidth");
  return bytes;
}

/// The time in seconds. In simulation it counts only the copies of these GPUs.
double get_time_seconds(const hal::Backend& backend, const Device& sender, const Device& receiver) {
  const std::optional<double> modelled_seconds = backend.get_modelled_time(sender.gpu());
  if (!modelled_seconds)
    return std::chrono::duration<double>(detail::Clock::now().time_since_epoch()).count();
  return *modelled_seconds +
         (sender.gpu() == receiver.gpu() ? 0 : *backend.get_modelled_time(receiver.gpu()));
}

}  // namespace

double Topology::copy_bandwidth(const CopyEndpoint& from, const CopyEndpoint& to) const {
  if (!from && !to)
    detail::throw_invalid_argument("copy_bandwidth: from and to are both the host, one must be a device");
  const Device& sender = from ? *from : *to;
  const Device& receiver = to ? *to : *from;
  const detail::Prober source_prober(sender);
  const detail::Prober target_prober(receiver);
  const std::uint64_t bytes = select_copy_bytes(from, to, simulated());
  const detail::Prober::Words source =
      from ? source_prober.allocate(bytes) : source_prober.allocate_pinned(bytes);
  const detail::Prober::Words target =
      to ? target_prober.allocate(bytes) : target_prober.allocate_pinned(bytes);
  const std::uint64_t key = std::hash<std::string>{}(sender.name() + " " + receiver.name());
  source_prober.write_pattern(source, key);
  target_prober.write_pattern(target, ~key);

  const auto backend = get_state()->get_backend();
  double best_seconds = HUGE_VAL;  // For one copy.
  constexpr double min_running_fraction = 0.9;
  // Returns whether the thread was scheduled throughout. If not, the time is only an upper bound.
  const auto take_sample = [&](int copy_count) {
    CommandBuffer commands;  // One submission, so that no marker comes between the copies.
    for (int copy = 0; copy < copy_count; ++copy) commands.copy(source, target);
    const double start = get_time_seconds(*backend, sender, receiver);
    detail::RunningTimer timer;
    detail::wait_for_probe(sender.stream().submit(commands), detail::probe_timeout, timer);
    const double seconds = get_time_seconds(*backend, sender, receiver) - start;
    best_seconds = std::min(best_seconds, seconds / copy_count);
    return simulated() ||
           std::chrono::duration<double>(timer.update()).count() >= min_running_fraction * seconds;
  };

  const bool is_warm_up_valid = take_sample(1);
  if (best_seconds <= 0)
    throw Error(errc::unsupported, "the simulation has no bandwidth model for this copy");
  // A very slow link gets only its warm-up. Otherwise a sample is long enough to hide the wait's latency.
  constexpr double sample_seconds = 0.012;
  constexpr int sample_count = 3;
  constexpr int max_attempts = 10;
  constexpr double slow_copy_seconds = 0.5;
  constexpr double max_copies_per_sample = 64;
  int valid_count = simulated() || (is_warm_up_valid && best_seconds >= slow_copy_seconds) ? sample_count : 0;
  for (int attempt = 0; attempt < max_attempts && valid_count < sample_count; ++attempt) {
    const double copy_count = std::clamp(sample_seconds / best_seconds, 1.0, max_copies_per_sample);
    if (take_sample(static_cast<int>(copy_count))) ++valid_count;
  }

  if (target_prober.find_mismatch(target, key) != nullptr)
    throw Error(errc::driver, "the copied data is corrupt");
  if (valid_count == 0) throw Error(errc::busy, "the process was suspended or starved during every sample");
  return static_cast<double>(bytes) * (from == to ? 2 : 1) / best_seconds;
}

}  // namespace gantry
