// A buffer stays alive for a launch whose struct argument points into it.
#include "fixture.hpp"
#include "memory/cache.hpp"

#include <catch2/generators/catch_generators.hpp>

namespace {

struct Params {
  int* output;
};

struct LargeParams {
  struct Entry {
    char tag;
    int* output;
  };
  Entry entries[255];
};

struct [[gnu::packed]] PackedParams {
  char tag;
  int* output;
};

struct IntegerParams {
  std::uintptr_t value;
};

void store_one(Thread, Params params) { *params.output = 1; }

template <class... Args>
void ignore_arguments(Thread, Args...) {}

template <class T>
constexpr auto noop_kernel = portable<ignore_arguments<T>>;

IntegerParams make_integer_params(const void* address) { return {reinterpret_cast<std::uintptr_t>(address)}; }

/// `blocked_stream` runs nothing until `timeline` reaches 1.
struct EmbeddedPointerFixture : RuntimeFixture {
  EmbeddedPointerFixture() { blocked_stream.after(timeline.at(1)); }

  Buffer<int> allocate_buffer() const { return stream.allocate<int>(64, {.zero = false}); }

  /// Destroys `buffer`, and returns whether the next allocation gets its memory.
  bool is_reused_after_reset(Buffer<int>& buffer) {
    const int* address = buffer.data();
    buffer.reset();
    return replacements.emplace_back(allocate_buffer()).data() == address;
  }

  Stream blocked_stream = device.stream(1);
  std::vector<Buffer<int>> replacements;
};

}  // namespace

TEST_CASE_METHOD(EmbeddedPointerFixture, "a launch does not write through a struct into reused memory") {
  const Stream allocating_stream = GENERATE(false, true) ? stream : other_stream;
  const bool is_recorded = GENERATE(false, true);
  Buffer<int> buffer = allocating_stream.allocate<int>(64, {.zero = false});
  const int* address = buffer.data();
  CommandBuffer commands;
  if (is_recorded) {
    commands.launch(portable<store_one>, {1, 1}, Params{buffer.data() + 63});
    buffer.reset();
    blocked_stream.submit(commands);
    commands.clear();
  } else {
    blocked_stream.launch(portable<store_one>, {1, 1}, Params{buffer.data() + 63});
    buffer.reset();
  }
  const Buffer<int> replacement = allocating_stream.allocate<int>(64);
  allocating_stream.done().wait();
  timeline.signal(1);
  blocked_stream.done().wait();

  std::vector<int> values(64);
  allocating_stream.copy(replacement, borrow(values)).wait();
  CHECK(values == std::vector<int>(64, 0));
  CHECK(allocating_stream.allocate<int>(64).data() == address);
}

TEST_CASE_METHOD(EmbeddedPointerFixture, "a pointer is found in any parameter that can hold one") {
  Buffer<int> buffer = allocate_buffer();
  SECTION("the last element of a nested array") {
    LargeParams params{};
    params.entries[254].output = buffer.data();
    blocked_stream.launch(portable<ignore_arguments<char, LargeParams>>, {1, 1}, 'a', params);
  }
  SECTION("a packed struct") {
    blocked_stream.launch(portable<ignore_arguments<char, char, PackedParams>>, {1, 1}, 'a', 'b',
                          PackedParams{'c', buffer.data()});
  }
  SECTION("a struct whose accesses omit it") {
    Buffer<int> declared = allocate_buffer();
    blocked_stream.launch(noop_kernel<std::array<int*, 2>>, {1, 1},
                          touching(std::array{declared.data(), buffer.data()}, {writes(declared)}));
    CHECK_FALSE(is_reused_after_reset(declared));
  }
  SECTION("a bare pointer without accesses") {
    blocked_stream.launch(noop_kernel<int*>, {1, 1}, touching(buffer.data(), {}));
  }
  CHECK_FALSE(is_reused_after_reset(buffer));
}

TEST_CASE_METHOD(EmbeddedPointerFixture, "a launch retains only the live buffers that it points into") {
  Buffer<int> buffer = allocate_buffer();
  int* const address = buffer.data();
  SECTION("a scalar parameter is not scanned") {
    blocked_stream.launch(portable<ignore_arguments<std::uintptr_t, Params>>, {1, 1},
                          make_integer_params(address).value, Params{});
  }
  SECTION("the address after the buffer") {
    blocked_stream.launch(noop_kernel<Params>, {1, 1}, Params{address + buffer.size()});
  }
  SECTION("a dangling pointer to a cached block") {
    buffer.reset();
    blocked_stream.launch(noop_kernel<Params>, {1, 1}, Params{address});
    buffer = allocate_buffer();
    CHECK(buffer.data() == address);
  }
  SECTION("a dangling pointer to a freed block") {
    buffer.reset();
    device.pool().trim();
    blocked_stream.launch(noop_kernel<Params>, {1, 1}, Params{address});
    buffer = allocate_buffer();
  }
  CHECK(is_reused_after_reset(buffer));
}

TEST_CASE_METHOD(EmbeddedPointerFixture, "a pinned buffer stays pending until its launch completes") {
  HostBuffer<int> buffer = device.allocate_pinned<int>(64);
  const int* address = buffer.data();
  blocked_stream.launch(portable<store_one>, {1, 1}, Params{buffer.data()});
  buffer.reset();
  const HostBuffer<int> replacement = device.allocate_pinned<int>(64);
  CHECK(replacement.data() != address);
  timeline.signal(1);
  blocked_stream.done().wait();
  CHECK(replacement.read()[0] == 0);
}

TEST_CASE_METHOD(EmbeddedPointerFixture, "a buffer of another topology outlives that topology for a launch") {
  RuntimeFixture owner;
  HostBuffer<int> buffer = owner.device.allocate_pinned<int>(64);
  const Pool pool = owner.device.pinned_pool();
  blocked_stream.launch(portable<store_one>, {1, 1}, Params{buffer.data()});
  buffer.reset();
  CHECK(pool.stats().live == 256);
  CHECK(owner.node.close() == error_code{});
  timeline.signal(1);
  CHECK(wait_for_result(blocked_stream.done()) == error_code{});
}

TEST_CASE("an integer that equals a buffer's address causes no error, race or wait") {
  const SimulatedTopology fixture("{validation: true, groups: {main: {count: 2, streams: 2}}}",
                                  "2xl4-no-peer");
  const Timeline timeline = fixture.node.timeline();
  const Stream blocked_stream = fixture.gpus[0].stream(0);
  blocked_stream.after(timeline.at(1));
  Buffer<int> buffer = blocked_stream.allocate<int>(64);
  blocked_stream.fill(buffer, 1);
  for (const Device& device : fixture.gpus) {
    const Future launch =
        device.stream(1).launch(noop_kernel<IntegerParams>, {1, 1}, make_integer_params(buffer.data()));
    CHECK(wait_for_result(launch) == error_code{});
  }
}

TEST_CASE("a block that is retained while its sole owner releases it stays live") {
  detail::BlockCache cache(nullptr);
  detail::Block block;
  block.capacity = 256;
  cache.adopt_block(block, {});
  REQUIRE(cache.retain_if_live(block));
  cache.put_block(&block, true).unlock();
  CHECK(cache.take_block(256, {}) == nullptr);
  cache.put_block(&block, true).unlock();
  CHECK_FALSE(cache.retain_if_live(block));
  CHECK(cache.take_block(256, {}) == &block);
}

TEST_CASE_METHOD(RuntimeFixture, "a scan may match a buffer that another thread allocates and frees") {
  std::atomic<const int*> address = nullptr;
  std::jthread allocator([&](const std::stop_token& stop) {
    for (int round = 0; !stop.stop_requested(); ++round) {
      Buffer<int> buffer = stream.allocate<int>(64, {.zero = false});
      address = buffer.data();
      if (round % 64 == 0) buffer.free();
    }
  });
  REQUIRE(wait_until([&] { return address != nullptr; }));
  for (int round = 0; round < 2000; ++round)
    device.stream(round % 2).launch(noop_kernel<IntegerParams>, {1, 1}, make_integer_params(address));
  allocator = {};
  for (const Stream& each : device.streams()) each.done().wait();
  device.pool().trim();
  const PoolStats stats = device.pool().stats();
  CHECK(stats.live + stats.pending + stats.cached == 0);
}
