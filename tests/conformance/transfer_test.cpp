#include "node.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <numeric>
#include <random>

namespace {

using Bytes = std::vector<unsigned char>;

Bytes make_random_bytes(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size + 8);
  std::mt19937_64 random(seed);
  for (std::size_t position = 0; position < size; position += 8) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[position], &word, 8);
  }
  bytes.resize(size);
  return bytes;
}

/// Memory locations relative to the first device, by index: local, a peer, a device without peer access, the
/// CPU device, pinned, pageable.
class MemoryLocations {
 public:
  static constexpr int location_count = 6;

  explicit MemoryLocations(const std::string& settings = "")
      : node_(open_node(3, settings + "}, host: {devices: cpu",
                        "links: [{from: main.0, to: main.1, via: peer}]")) {}

  const Topology& node() const { return node_; }
  Stream stream() const { return node_.device("main.0").stream(); }

  View<unsigned char> allocate(int location, const Bytes& contents) {
    if (location == 5) return borrow(pageable_.emplace_back(contents));
    const View<unsigned char> view =
        location == 4 ? stream().device().allocate_pinned<unsigned char>(contents.size()).view()
                      : node_.devices()[location].stream().allocate<unsigned char>(contents.size()).view();
    stream().copy(borrow(contents), view).wait();
    return view;
  }

 private:
  std::vector<Bytes> pageable_;
  Topology node_;
};

}  // namespace

TEST_CASE("a copy works between any two locations, at any size and alignment, and writes nothing else",
          "[ungated]") {
  MemoryLocations locations;
  CHECK(locations.node().route(locations.node().device("main.0"), locations.node().device("main.1")) ==
        (is_gpu_backend() ? Route::local : Route::nvlink));
  CHECK(locations.node().route(locations.node().device("main.0"), locations.node().device("main.2")) ==
        Route::host);
  const std::size_t size = GENERATE(1, 4096, 130'001, 1'300'000);
  const Stream stream =
      GENERATE(true, false) ? locations.stream() : locations.node().device("host.0").stream();
  const Bytes source = make_random_bytes(size + 16, 1);
  const Bytes target = make_random_bytes(size + 16, 2);

  for (int from = 0; from < MemoryLocations::location_count; ++from) {
    const View<unsigned char> in = locations.allocate(from, source);
    for (int to = 0; to < MemoryLocations::location_count; ++to) {
      CAPTURE(size, stream.name(), from, to);
      const std::size_t offset = size == 4096 ? 0 : from + 1;
      const View<unsigned char> out = locations.allocate(to, target);
      stream.copy(in.view(offset, size), out.view(2 * offset, size)).wait();
      Bytes expected = target;
      std::memcpy(&expected[2 * offset], &source[offset], size);
      REQUIRE(std::memcmp(download(locations.stream(), out).data(), expected.data(), expected.size()) == 0);
    }
  }
}

TEST_CASE("a large staged copy is complete in both directions, between unaligned addresses", "[ungated]") {
  constexpr std::size_t size = (128 << 20) + 12345;
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  const Bytes pattern = make_random_bytes(1'000'003, 1);
  Bytes source;
  while (source.size() <= size) source.insert(source.end(), pattern.begin(), pattern.end());
  Bytes target(size + 6);
  Buffer<unsigned char> device = stream.allocate<unsigned char>(size);
  stream.copy(borrow(source).view(1, size), device);
  stream.copy(device, borrow(target).view(3, size)).wait();
  CHECK(std::memcmp(&target[3], &source[1], size) == 0);
  CHECK((target[2] | target[size + 3]) == 0);
}

TEST_CASE("pinned memory is copied in order between kernels, and read again at each submission",
          "[ungated]") {
  const auto [offset, count] =
      GENERATE(table<std::size_t, std::size_t>({{1, 1}, {0, 4096}, {1, 4096}, {0, 4098}}));
  CAPTURE(offset, count);
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  Buffer<Word> device = stream.allocate<Word>(count);
  HostBuffer<Word> source = stream.device().allocate_pinned<Word>(offset + count);
  HostBuffer<Word> result = stream.device().allocate_pinned<Word>(offset + count + 1);
  CommandBuffer list;
  list.launch(kernels::increment(), {1, 1}, device, 1)
      .copy(source.view(offset, count), device)
      .launch(kernels::increment(), cover(count), device, count)
      .copy(device, result.view(offset, count))
      .launch(kernels::increment(), {1, 1}, device, 1);

  std::vector<Word> expected(result.size());
  for (Word round = 0; round < (is_gpu_backend() ? 300 : 40); ++round) {
    std::iota(source.data() + offset, source.data() + offset + count, round);
    std::iota(&expected[offset], &expected[offset + count], round + 1);
    stream.submit(list).wait();
    REQUIRE(std::ranges::equal(result.read(), expected));
  }
}

TEST_CASE("rows are copied between any two locations", "[ungated]") {
  MemoryLocations locations;
  const auto [width, count] = GENERATE(table<std::size_t, std::size_t>({{3, 5}, {64, 3000}, {150'000, 2}}));
  const bool is_packed = GENERATE(true, false);
  const std::size_t from_pitch = width + 16;
  const std::size_t to_pitch = is_packed ? width : width + 48;
  const Bytes source = make_random_bytes(from_pitch * count, 1);
  const Bytes target = make_random_bytes(to_pitch * count, 2);
  Bytes expected = target;
  for (std::size_t row = 0; row < count; ++row)
    std::memcpy(&expected[row * to_pitch], &source[16 + row * from_pitch], width);

  for (int from = 0; from < MemoryLocations::location_count; ++from) {
    const Rows<unsigned char> in = locations.allocate(from, source).rows(16, width, count, from_pitch);
    for (int to = 0; to < MemoryLocations::location_count; ++to) {
      CAPTURE(width, is_packed, from, to);
      const View<unsigned char> out = locations.allocate(to, target);
      is_packed ? locations.stream().copy(in, out)
                : locations.stream().copy(in, out.rows(0, width, count, to_pitch));
      REQUIRE(std::memcmp(download(locations.stream(), out).data(), expected.data(), expected.size()) == 0);
    }
  }
}

TEST_CASE("a list of pieces is one command, for any memory location", "[ungated]") {
  MemoryLocations locations;
  const Bytes source = make_random_bytes(400'000, 1);
  const View<unsigned char> in = locations.allocate(GENERATE(0, 1, 2, 4, 5), source);
  const View<unsigned char> out = locations.allocate(GENERATE(0, 4), Bytes(source.size()));
  Bytes expected(source.size());
  std::vector<Piece<unsigned char>> pieces;
  std::mt19937 random(1);
  for (std::size_t position = 0, size = 70'000; position + size <= source.size();
       position += size + random() % 3, size = random() % 5000) {
    const std::size_t from = random() % (source.size() - size);
    pieces.push_back({in.view(from, size), out.view(position, size)});
    std::memcpy(&expected[position], &source[from], size);
  }
  locations.stream().copy(pieces);
  pieces.clear();
  CHECK(std::memcmp(download(locations.stream(), out).data(), expected.data(), expected.size()) == 0);
}

TEST_CASE("fill sets exactly its elements", "[ungated]") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  const auto check = [&]<class T>(T value) {
    for (const std::size_t count : {1, 2, 17, 100'003}) {
      Buffer<T> values = stream.allocate<T>(count + 4);
      stream.fill(values.view(3, count), value);
      std::vector<T> expected(count + 4);
      std::fill_n(expected.begin() + 3, count, value);
      REQUIRE((download(stream, values) == expected));
    }
  };
  check('x');
  check(short{0x1234});
  check(1.5F);
  check(Word{0x0102030405060708});
  check(std::array{1, 2, 3, 4});
}

TEST_CASE("a copy with unequal sizes or overlapping ranges is rejected") {
  const Topology node = open_node();
  const Stream stream = node.device("main.0").stream();
  Buffer<int> values = stream.allocate<int>(12);
  CHECK(contains_text(catch_error([&] { stream.copy(std::vector<int>(11), values); }).what(),
                      "source size 44 bytes differs from destination size 48 bytes"));
  CHECK(contains_text(catch_error([&] { stream.copy(values.view(0, 5), values.view(4, 5)); }).what(),
                      "overlap"));
  CHECK(contains_text(
      catch_error([&] { stream.copy(values.rows(0, 2, 2, 4), values.rows(5, 2, 2, 4)); }).what(), "overlap"));
  CHECK_NOTHROW(stream.copy(values.rows(0, 2, 3, 4), values.rows(2, 2, 3, 4)).wait());
}

TEST_CASE("pageable memory is copied in stream order, without blocking the caller, within the pinned limit") {
  const std::size_t pinned = GENERATE(4, 512, 65536);
  const Topology node = open_node(1, "pinned: " + std::to_string(pinned) + "KiB");
  const Stream stream = node.device("main.0").stream();
  for (const std::size_t size : {100, 100, 100, 9'000'000}) {
    Buffer<unsigned char> first = stream.allocate<unsigned char>(size);
    Buffer<unsigned char> second = stream.allocate<unsigned char>(size);
    Bytes intermediate(size);
    Bytes result(size);
    Gate gate(stream);
    stream.copy(make_random_bytes(size, size), first);
    stream.copy(first, borrow(intermediate));
    stream.copy(borrow(intermediate), second);
    const Future done = stream.copy(second, borrow(result));
    CHECK_FALSE(done.ready());
    gate.open();
    done.wait();
    REQUIRE(std::memcmp(result.data(), make_random_bytes(size, size).data(), size) == 0);
  }
  CHECK(stream.device().pinned_pool().stats().peak <= pinned << 10);
  CHECK_NOTHROW(stream.device().allocate_pinned<char>(pinned << 10));
}

TEST_CASE("broadcast, scatter and gather reach every member, however the group is linked", "[ungated]") {
  const Topology node = open_node(4, "",
                                  GENERATE("", "links: []", "links: [{within: main, pattern: line}]",
                                           "links: [{from: main.2, to: main.0, one_way: true}]"));
  const Group group = node.group("main");
  std::vector<int> values(4000);
  std::iota(values.begin(), values.end(), 1);
  std::vector<Buffer<int>> copies;
  std::vector<Buffer<int>> parts;
  for (const Device& gpu : group) {
    copies.push_back(gpu.stream().allocate<int>(values.size()));
    parts.push_back(gpu.stream().allocate<int>(400 * (gpu.index() + 1)));
  }

  const Future broadcast_done =
      GENERATE(true, false)
          ? group.broadcast(borrow(values), copies)
          : group.broadcast(copies[2], copies, group[2].stream().copy(borrow(values), copies[2]));
  std::vector<int> gathered(values.size());
  group.gather(parts, borrow(gathered), group.scatter(copies[2], parts, broadcast_done)).wait();
  CHECK((gathered == values));
  CHECK(download(group[1].stream(), parts[1]).front() == 401);
  for (const Device& gpu : group) CHECK((download(gpu.stream(), copies[gpu.index()]) == values));

  parts.pop_back();
  CHECK(catch_error([&] { group.scatter(copies[0], parts); }).code() == errc::invalid_argument);
}

TEST_CASE("the cpu device runs portable kernels on any host memory") {
  const MemoryLocations locations;
  const Stream cpu = locations.node().device("host.0").stream();
  std::vector<Word> values(10);
  cpu.launch(kernels::increment(), {1, 10}, borrow(values), 10).wait();
  CHECK(values == std::vector<Word>(10, 1));
  CHECK_FALSE(cpu.device().gpu());
}
