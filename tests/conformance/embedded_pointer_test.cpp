#include "node.hpp"

#include <catch2/generators/catch_generators.hpp>

TEST_CASE("a buffer that a struct argument points into is not reused until the kernel completes") {
  const bool is_recorded = GENERATE(false, true);
  const Topology node = open_node(1, "streams: 2");
  const Stream allocating_stream = node.device("main.0").stream(0);
  const Stream launching_stream = node.device("main.0").stream(1);
  Buffer<Word> buffer = allocating_stream.allocate<Word>(32);
  const Word* address = buffer.data();
  const kernels::IndirectArguments params{buffer.data() + 31, 7};
  allocating_stream.done().wait();
  // Lazy loading may wait for running kernels, so it must precede the gate.
  launching_stream.launch(kernels::hash_combine_indirect(), {1, 1}, params).wait();

  Gate gate(launching_stream);
  if (is_recorded) {
    CommandBuffer commands;
    commands.launch(kernels::hash_combine_indirect(), {1, 1}, params);
    buffer.reset();
    launching_stream.submit(commands);
  } else {
    launching_stream.launch(kernels::hash_combine_indirect(), {1, 1}, params);
    buffer.reset();
  }
  const Buffer<Word> replacement = allocating_stream.allocate<Word>(32);
  CHECK(replacement.data() != address);
  allocating_stream.done().wait();
  gate.open();
  launching_stream.done().wait();

  CHECK(download(allocating_stream, replacement) == std::vector<Word>(32, 0));
  CHECK(allocating_stream.allocate<Word>(32).data() == address);
}
