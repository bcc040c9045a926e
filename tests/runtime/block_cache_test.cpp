// The cost of a cache operation must not depend on the number of blocks that it leaves unchanged. With a scan
// in each operation, these tests would visit over 10^10 blocks and exceed their timeout.
#include "fixture.hpp"
#include "memory/cache.hpp"

namespace {

struct BlockCacheFixture {
  static constexpr std::size_t block_count = 250'000;

  BlockCacheFixture() {
    for (detail::Block& block : blocks) {
      block.capacity = 256;
      cache.adopt_block(block, {});
    }
  }

  /// Calls `operation` with each index up to `count`, and fails after 60 s.
  static void repeat_operation(std::size_t count, const std::function<void(std::size_t)>& operation) {
    const detail::Instant deadline = detail::get_deadline_after(60s);
    for (std::size_t index = 0; index < count; ++index) {
      operation(index);
      if (detail::Clock::now() > deadline) FAIL("timed out at operation " << index << " of " << count);
    }
  }

  void release_block(std::size_t index) { cache.put_block(&blocks[index], true).unlock(); }

  detail::BlockCache::Totals get_totals() const {
    detail::BlockCache::Totals totals;
    cache.accumulate_totals(totals);
    return totals;
  }

  std::shared_ptr<detail::TimelineState> own_stream = std::make_shared<detail::TimelineState>(nullptr, "own");
  detail::BlockCache cache{own_stream};
  std::vector<detail::Block> blocks = std::vector<detail::Block>(block_count);
};

}  // namespace

TEST_CASE_METHOD(BlockCacheFixture, "a sweep does not scan blocks that other streams still use") {
  const auto first = std::make_shared<detail::TimelineState>(nullptr, "first");
  const auto second = std::make_shared<detail::TimelineState>(nullptr, "second");
  repeat_operation(block_count, [&](std::size_t index) {
    blocks[index].record_use(*first, index + 1);
    if (index < 10) blocks[index].record_use(*second, 10 - index);
    release_block(index);
    cache.reclaim_pending_blocks();
  });
  const auto get_cached_count = [&] {
    cache.reclaim_pending_blocks();
    return get_totals().cached / 256;
  };
  CHECK(get_cached_count() == 0);
  second->advance(4);
  CHECK(get_cached_count() == 0);
  first->advance(100);
  CHECK(get_cached_count() == 94);
  second->advance(10);
  CHECK(get_cached_count() == 100);
  CHECK(get_totals().pending == (block_count - 100) * 256);
}

TEST_CASE_METHOD(BlockCacheFixture, "an eviction does not scan the blocks that stay cached") {
  repeat_operation(block_count, [&](std::size_t index) { release_block(index); });
  std::vector<detail::Block*> evicted;
  repeat_operation(block_count / 2, [&](std::size_t) { cache.extract_idle(256, evicted); });
  CHECK(evicted.size() == block_count / 2);
  CHECK(get_totals().cached == block_count / 2 * 256);
}
