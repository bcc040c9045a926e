#pragma once

#include "hal/cuda/context.hpp"

#include <atomic>
#include <mutex>
#include <vector>

namespace gantry::hal::cuda {

/// Counts a stream's completed markers. Stream markers and graph markers are counted separately, so that
/// neither writer needs the other's value. Their sum is a safe position: if n markers have completed, then so
/// has the work before the nth.
struct Counter {
  /// A graph's markers alternate among this many branches, since a marker takes longer than a small kernel.
  static constexpr std::size_t lane_count = 4;

  struct alignas(64) Published {
    std::uint64_t stream_markers;
    std::uint64_t graph_markers[lane_count];
  };

  Published* host = nullptr;
  std::uint64_t* graph_count = nullptr;  ///< The copy of `graph_markers` in device memory.

  std::uint64_t get_stream_marker_count() const {
    return std::atomic_ref(host->stream_markers).load(std::memory_order_acquire);
  }
  std::uint64_t get_total() const {
    std::uint64_t total = get_stream_marker_count();
    for (std::uint64_t& lane : host->graph_markers)
      total += std::atomic_ref(lane).load(std::memory_order_acquire);
    return total;
  }
};

/// A GPU's counters. They are allocated in slabs that only the destructor frees, as that may synchronize.
class Counters {
 public:
  explicit Counters(const Context& context) : context_(context) {}
  Counters(const Counters&) = delete;
  Counters& operator=(const Counters&) = delete;
  ~Counters();

  /// A reused counter keeps its previous value. A new slab is zeroed on `stream`, which must be idle.
  Counter acquire(CUstream stream);
  void release(Counter counter);

 private:
  void add_slab(CUstream stream);

  const Context& context_;
  std::mutex mutex_;
  std::vector<Counter> slabs_;
  std::vector<Counter> free_;
};

}  // namespace gantry::hal::cuda
