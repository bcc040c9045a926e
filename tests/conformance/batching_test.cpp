// Work gives the same results however it is batched.
#include "node.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <random>

using kernels::compute_hash;

namespace {

/// Adds one random command to `target`, and applies it to `expected`, the host's copy of `words`.
void add_random_command(const auto& target, std::mt19937_64& random, int kind_count, Buffer<Word>& words,
                        std::array<Word, 2>& expected) {
  const Word value = random() % 1000;
  // 200 blocks can fill the GPU, which changes where a batch has completion markers.
  const Shape shape{std::array{1, 1, 2, 200}[random() % std::min(kind_count, 4)],
                    kind_count > 2 && random() % 2 == 0 ? 2 : 1};
  const View<Word> hash = words.view(0, 1);
  Word operand = value;
  switch (random() % kind_count) {
    case 0:
      target.launch(kernels::hash_combine(), shape, hash, value);
      break;
    case 1:
      target.launch(kernels::hash_combine_mixed(), shape, 3, hash, static_cast<double>(value), 4);
      operand += 7;
      break;
    case 2: {
      kernels::WideArguments wide{1, {value}};
      wide.values[39] = 2 * value;
      target.launch(kernels::hash_combine_wide(), shape, wide, hash);
      operand = 3 * value + 1;
      break;
    }
    case 3:
      target.launch(kernels::hash_combine_from(), shape, words.view(1), hash);
      operand = expected[1];
      break;
    case 4:
      target.launch(kernels::noop(), shape);
      return;
    case 5:
      target.fill(words.view(1), expected[1] = value);
      return;
    case 6:
      target.copy(hash, words.view(1));
      expected[1] = expected[0];
      return;
    default:
      target.copy(std::vector{expected[1] = value}, words.view(1));
      return;
  }
  expected[0] = compute_hash(expected[0], operand + shape.grid.count() * shape.block.count());
}

}  // namespace

TEST_CASE("batching changes no result", "[ungated]") {
  const int kind_count = GENERATE(1, 2, 7, 8);
  const int max_list_length = GENERATE(1, 5, 300);
  CAPTURE(kind_count, max_list_length);
  const Topology node = open_node(2, "", "validation: false");
  const Stream stream = node.device("main.1").stream();
  std::mt19937_64 random(kind_count * 1000 + max_list_length);
  Buffer<Word> words = stream.allocate<Word>(2);
  std::array<Word, 2> expected{};

  for (int round = 0; round < (is_gpu_backend() ? 20 : 4); ++round) {
    // Blocked work accumulates, so it is dispatched in batches on any backend.
    const Timeline start = node.timeline();
    if (round % 4 != 3) stream.after(start.at(1));
    for (int count = 0; count < 600;) {
      CommandBuffer list;
      const int length = round % 2 == 0 ? max_list_length : 1 + static_cast<int>(random() % max_list_length);
      for (int index = 0; index < length; ++index, ++count)
        add_random_command(list, random, kind_count, words, expected);
      stream.submit(list);
    }
    start.signal(1);
    REQUIRE(download(stream, words) == std::vector(expected.begin(), expected.end()));
  }
}

TEST_CASE("recorded lists replay, and may be modified or destroyed while they run") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  Buffer<Word> hash = stream.allocate<Word>(1);
  Word expected = 0;
  Gate gate(stream.device());
  {
    std::array<CommandBuffer, 2> lists;
    for (Word version = 0; version < 2; ++version) {
      // No graph is instantiated while a kernel runs, so version 0 is not blocked.
      if (version == 1) gate.block(stream);
      for (Word index = 0; index < 64; ++index)
        lists[index / 32].launch(kernels::hash_combine(), {1, 1}, hash, index + version);
      for (Word iteration = 0; iteration < 60; ++iteration) {
        const Word list_index = iteration % 3 % 2;
        stream.submit(lists[list_index]);
        for (Word index = 0; index < 32; ++index)
          expected = compute_hash(expected, 32 * list_index + index + version + 1);
      }
      std::ranges::for_each(lists, &CommandBuffer::clear);
    }
  }
  gate.open();
  CHECK(download(stream, hash)[0] == expected);
}

TEST_CASE("a wait after each submission observes that submission's result", "[ungated]") {
  const Topology node = open_node(GENERATE(1, 2));
  const Stream stream = node.devices().back().stream();
  HostBuffer<Word> hash = stream.device().allocate_pinned<Word>(1);
  std::minstd_rand random(1);
  Word expected = 0;
  for (Word iteration = 0; iteration < (is_gpu_backend() ? 3000 : 100); ++iteration) {
    CommandBuffer list;
    for (Word remaining = 1 + iteration / 50 % 3; remaining > 0; --remaining) {
      const Shape shape{iteration % 200 < 100 ? 1 : 1 + random() % 200, 2};
      list.launch(kernels::hash_combine(), shape, hash, iteration);
      expected = compute_hash(expected, iteration + shape.grid.count() * shape.block.count());
    }
    stream.submit(list).wait();
    const Word actual = *hash.data();
    REQUIRE(actual == expected);
  }
}

TEST_CASE("long sequences of varying kernels give the expected result", "[ungated]") {
  const Topology node = open_node(1, "", "validation: false");
  const Stream stream = node.device("main.0").stream();
  Buffer<Word> words = stream.allocate<Word>(2);
  std::array<Word, 2> expected{};
  std::mt19937_64 random(1);
  const Timeline start = node.timeline();
  stream.after(start.at(1));
  for (int submission = 0; submission < 200; ++submission) {
    CommandBuffer list;
    for (int index = 0; index < 32; ++index) add_random_command(list, random, 4, words, expected);
    stream.submit(list);
  }
  start.signal(1);
  CHECK(download(stream, words) == std::vector(expected.begin(), expected.end()));
}
