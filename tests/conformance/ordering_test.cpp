// No future completes before its kernel's writes are visible to the host.
#include "node.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <latch>
#include <random>

namespace {

using StoreKernel = Kernel<Word*, Word, Word>;

/// Launches `store` with increasing values. Counts the futures that complete before their value is visible.
int count_early_completions(const Stream& stream, const StoreKernel& store, unsigned seed,
                            bool waits_for_each) {
  constexpr Word launch_count = 300;
  HostBuffer<Word> target = stream.device().allocate_pinned<Word>(1);
  std::minstd_rand random(seed);
  std::atomic<int> early_count = 0;
  std::latch completions(launch_count);
  for (Word value = 1; value <= launch_count; ++value) {
    const Shape shape = random() % 50 == 0 ? Shape{600, 1024} : Shape{1, 32};
    const auto check_value = [&, value](error_code error) {
      early_count += error || std::atomic_ref(*target.data()) < value;
      completions.count_down();
    };
    const Future stored = stream.launch(store, shape, target, value, random() % 4 * 8000);
    if (waits_for_each) {
      check_value(wait_for_result(stored));
    } else {
      stored.async_wait(check_value);
    }
  }
  completions.wait();
  return early_count;
}

}  // namespace

// The kind of marker changes most while a stream starts and drains, so the runs are short and many.
TEST_CASE("no future completes before its kernel, an early trigger or a child grid", "[ordering]") {
  require_gpu("only a GPU has child grids and programmatic launches");
  const std::string name =
      GENERATE("store_directly", "store_after_trigger", "store_from_child", "store_from_tail_launch");
  for (unsigned run = 0; run < 8; ++run) {
    CAPTURE(name, run);
    const Topology node =
        open_node(1, "streams: {normal: 3, urgent: {count: 3, priority: high}}", "validation: false");
    const Device gpu = node.device("main.0");
    const auto path =
        std::filesystem::path(std::getenv("GANTRY_BUILD")) / "tests/conformance/ordering.fatbin";
    const StoreKernel store = gpu.load_module(path).kernel<Word*, Word, Word>(name);
    std::vector<std::future<int>> early_counts;
    for (const Stream& stream : gpu.streams()) {
      const auto seed = static_cast<unsigned>(run * 8 + early_counts.size() + 1);
      early_counts.push_back(
          std::async(std::launch::async, count_early_completions, stream, store, seed, run % 2 == 1));
    }
    for (std::future<int>& early_count : early_counts) CHECK(early_count.get() == 0);
  }
}
