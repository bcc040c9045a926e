#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define GANTRY_HOST_DEVICE __host__ __device__ inline
#else
#define GANTRY_HOST_DEVICE inline
#endif

// The kernel that tests a node. GPUs, the simulation and the host code that verifies the results share it.
namespace gantry::kernels {

struct Probe {
  enum class Step : std::uint64_t {
    write,    ///< `words[i]` becomes `get_pattern_word(key, i)`.
    verify,   ///< If `words[i]` differs from that, `*mismatch_index` becomes `i + 1`.
    add,      ///< `get_pattern_word(key, i)` is added to `*words` with a system-scope atomic.
    compute,  ///< `words[i]` becomes `compute_result(i % distinct_results)`.
  };

  Step step;
  std::uint64_t* words;
  std::size_t count;  ///< `i` is in `[0, count)`.
  std::uint64_t key;
  std::uint64_t* mismatch_index;
};

/// A prime, so that each lane of a warp computes every input.
constexpr std::size_t distinct_results = 251;

/// The complement of `key` gives the complement of the word.
GANTRY_HOST_DEVICE std::uint64_t get_pattern_word(std::uint64_t key, std::uint64_t index) {
  const std::uint64_t hash = (index + 1) * 0x9e3779b97f4a7c15;
  return key ^ hash ^ (hash >> 29);
}

/// It rounds only in conversions and fused multiply-adds, which give the same bits on every machine.
GANTRY_HOST_DEVICE std::uint64_t compute_result(std::uint64_t input) {
  std::uint64_t word = input;
  for (int round = 0; round < 32; ++round) {
    word = get_pattern_word(round, word);
    const auto low = static_cast<float>(word & 0xffffff);
    const auto high = static_cast<double>(word >> 34);
    word +=
        static_cast<std::uint64_t>(fmaf(low, low, 3.0F)) ^ static_cast<std::uint64_t>(fma(high, high, 5.0));
  }
  return word;
}

/// The kernel's work for one index. `add(word, value)` is the atomic addition.
template <class Add>
GANTRY_HOST_DEVICE void run_probe_element(const Probe& probe, std::size_t index, Add add) {
  switch (probe.step) {
    case Probe::Step::write:
      probe.words[index] = get_pattern_word(probe.key, index);
      break;
    case Probe::Step::verify:
      if (probe.words[index] != get_pattern_word(probe.key, index)) *probe.mismatch_index = index + 1;
      break;
    case Probe::Step::add:
      add(probe.words, get_pattern_word(probe.key, index));
      break;
    case Probe::Step::compute:
      probe.words[index] = compute_result(index % distinct_results);
  }
}

}  // namespace gantry::kernels

#undef GANTRY_HOST_DEVICE
