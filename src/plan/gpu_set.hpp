#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace gantry::planner {

/// A bitset of a node's GPUs. It never allocates, and its operations are linear in the node's GPU count.
class GpuSet {
 public:
  static constexpr int capacity = 1024;

  /// An empty set. Sets that are combined must be of the same node.
  explicit GpuSet(int node_size = 0) : word_count_((node_size + 63) / 64) {}

  bool contains(int gpu) const { return (words_[gpu / 64] & bit(gpu)) != 0; }
  void insert(int gpu) { words_[gpu / 64] |= bit(gpu); }
  void erase(int gpu) { words_[gpu / 64] &= ~bit(gpu); }

  bool empty() const { return first() < 0; }
  int size() const { return count_common(*this); }
  int count_common(const GpuSet& other) const {
    int count = 0;
    for (int i = 0; i < word_count_; ++i) count += std::popcount(words_[i] & other.words_[i]);
    return count;
  }
  bool intersects(const GpuSet& other) const {
    return any(other, [](Word a, Word b, int) { return a & b; });
  }
  bool is_subset_of(const GpuSet& other) const {
    return !any(other, [](Word a, Word b, int) { return a & ~b; });
  }
  /// Whether the sets agree on every GPU outside `ignored`.
  bool equals_ignoring(const GpuSet& other, const GpuSet& ignored) const {
    return !any(other, [&](Word a, Word b, int i) { return (a ^ b) & ~ignored.words_[i]; });
  }
  bool operator==(const GpuSet& other) const {
    return !any(other, [](Word a, Word b, int) { return a ^ b; });
  }

  GpuSet& operator&=(const GpuSet& other) {
    for (int i = 0; i < word_count_; ++i) words_[i] &= other.words_[i];
    return *this;
  }
  GpuSet& operator|=(const GpuSet& other) {
    for (int i = 0; i < word_count_; ++i) words_[i] |= other.words_[i];
    return *this;
  }
  GpuSet& operator-=(const GpuSet& other) {
    for (int i = 0; i < word_count_; ++i) words_[i] &= ~other.words_[i];
    return *this;
  }
  friend GpuSet operator&(GpuSet a, const GpuSet& b) { return a &= b; }
  friend GpuSet operator|(GpuSet a, const GpuSet& b) { return a |= b; }
  friend GpuSet operator-(GpuSet a, const GpuSet& b) { return a -= b; }

  /// The lowest member that is at least `from`, or -1.
  int first(int from = 0) const {
    Word mask = ~(bit(from) - 1);
    for (int i = from / 64; i < word_count_; ++i, mask = ~Word{0}) {
      if (const Word word = words_[i] & mask) return i * 64 + std::countr_zero(word);
    }
    return -1;
  }

  struct Iterator {
    const GpuSet* set;
    int gpu;
    int operator*() const { return gpu; }
    void operator++() { gpu = set->first(gpu + 1); }
    bool operator==(const Iterator&) const = default;
  };
  /// The current member may be erased during iteration.
  Iterator begin() const { return {this, first()}; }
  Iterator end() const { return {this, -1}; }

  std::vector<int> to_vector() const {
    std::vector<int> gpus;
    for (const int gpu : *this) gpus.push_back(gpu);
    return gpus;
  }

 private:
  using Word = std::uint64_t;
  static Word bit(int gpu) { return Word{1} << (gpu % 64); }

  template <class Combine>
  bool any(const GpuSet& other, Combine combine) const {
    for (int i = 0; i < word_count_; ++i) {
      if (combine(words_[i], other.words_[i], i) != 0) return true;
    }
    return false;
  }

  std::array<Word, capacity / 64> words_{};
  int word_count_;
};

/// An adjacency matrix: for each GPU, the GPUs related to it.
using Relation = std::vector<GpuSet>;

/// The connected components of `gpus` under the symmetric relation `adjacency`.
inline std::vector<GpuSet> find_components(const Relation& adjacency, GpuSet gpus) {
  std::vector<GpuSet> components;
  while (!gpus.empty()) {
    GpuSet component(static_cast<int>(adjacency.size()));
    GpuSet frontier = component;
    frontier.insert(gpus.first());
    for (int gpu = frontier.first(); gpu >= 0; gpu = frontier.first()) {
      component.insert(gpu);
      gpus.erase(gpu);
      (frontier |= adjacency[gpu]) &= gpus;
    }
    components.push_back(component);
  }
  return components;
}

}  // namespace gantry::planner
