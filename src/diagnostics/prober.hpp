#pragma once

#include "kernels/probe.hpp"
#include "sync/running_timer.hpp"

#include <gantry/device.hpp>

namespace gantry::detail {

constexpr Duration probe_timeout = std::chrono::seconds(10);
/// The smallest buffer that a probe accepts: one word for each thread of a warp.
constexpr std::uint64_t min_probe_bytes = 256;

/// `Future::wait_for`, with `timeout` in running time.
void wait_for_probe(const Future& future, Duration timeout = probe_timeout);
void wait_for_probe(const Future& future, Duration timeout, RunningTimer& timer);

/// Runs the probe kernel on a device's first stream. Each call waits for its work, up to `probe_timeout`.
class Prober {
 public:
  using Words = View<std::uint64_t>;

  explicit Prober(const Device& device);

  /// The largest power of two up to `max_bytes` such that `buffer_count` buffers of that size fit in `pool`.
  static std::uint64_t fit_buffer_size(const Pool& pool, std::uint64_t max_bytes, int buffer_count = 1);
  /// Not zeroed.
  Words allocate(std::uint64_t bytes, std::string_view pool = {}) const;
  /// From the NUMA node near the GPU.
  Words allocate_pinned(std::uint64_t bytes) const;

  void write_pattern(const Words& words, std::uint64_t key) const;
  /// The address of a word that differs from the pattern of `key`, or null.
  const void* find_mismatch(const Words& words, std::uint64_t key) const;
  std::vector<std::uint64_t> run_arithmetic(const Words& words) const;

 private:
  Future launch(const kernels::Probe& probe, std::vector<Access> accesses) const;
  std::vector<std::uint64_t> read_words(const Words& words) const;

  Device device_;
  Kernel<kernels::Probe> kernel_;
};

}  // namespace gantry::detail
