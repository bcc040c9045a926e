#include "simulated.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <future>

namespace {

constexpr const char* unlinked_config = "{groups: {g: {count: 2}, host: {devices: cpu}}, links: []}";
constexpr const char* linked_config = "groups: {g: {count: 2}}";

int read_first_element(const Device& owner, const Buffer<int>& buffer) {
  int value = 0;
  owner.stream().copy(buffer.view(0, 1), borrow(&value, 1)).wait();
  return value;
}

/// Whether a kernel on `from` may write to `to`.
bool can_kernel_write(const Device& from, const Device& to) {
  Buffer<int> remote = to.stream().allocate<int>(8);
  if (catch_error([&] { from.stream().fill(remote, 7).wait(); }).code() == errc::invalid_argument)
    return false;
  REQUIRE(read_first_element(to, remote) == 7);
  return true;
}

}  // namespace

TEST_CASE("enabling and disabling peer access in one or both directions updates routes and checks",
          "[access]") {
  const auto [simulation, node, gpus] = SimulatedTopology(unlinked_config);
  CHECK(node.can_access(gpus[0], gpus[1], Ways::both));
  CHECK(!node.has_access(gpus[0], gpus[1]));
  CHECK(!can_kernel_write(gpus[0], gpus[1]));

  node.enable_access(gpus[0], gpus[1]);
  CHECK(node.route(gpus[0], gpus[1]) == Route::nvlink);
  CHECK(!node.has_access(gpus[0], gpus[1], Ways::both));
  CHECK(can_kernel_write(gpus[0], gpus[1]));
  CHECK(!can_kernel_write(gpus[1], gpus[0]));
  CHECK(node.copy_bandwidth(gpus[0], gpus[1]) > 300e9);

  node.enable_access(gpus[0], gpus[1], Ways::both);
  CHECK(can_kernel_write(gpus[1], gpus[0]));
  node.disable_access(gpus[0], gpus[1]);
  CHECK(node.has_access(gpus[1], gpus[0]));
  CHECK(!can_kernel_write(gpus[0], gpus[1]));
  CHECK(node.copy_bandwidth(gpus[0], gpus[1]) < 60e9);
  node.disable_access(gpus[0], gpus[1], Ways::both);
  CHECK(node.route(gpus[1], gpus[0]) == Route::host);
}

TEST_CASE("unsupported or invalid peer access requests are rejected", "[access]") {
  auto [simulation, node, gpus] = SimulatedTopology(unlinked_config, "2xl4-no-peer");
  for (const Device& other : {gpus[1], gpus[2]}) {
    CHECK(!node.can_access(gpus[0], other));
    CHECK(catch_error([&] { node.enable_access(gpus[0], other); }).code() == errc::unsupported);
    CHECK_NOTHROW(node.disable_access(gpus[0], other, Ways::both));
  }
  CHECK(node.can_access(gpus[2], gpus[2]));
  CHECK(node.has_access(gpus[0], gpus[0]));
  CHECK_NOTHROW(node.enable_access(gpus[0], gpus[0], Ways::both));
  CHECK(catch_error([&] { node.disable_access(gpus[0], gpus[0]); }).code() == errc::invalid_argument);
  CHECK(catch_error([&] { node.enable_access(gpus[0], SimulatedTopology(linked_config).gpus[1]); }).code() ==
        errc::invalid_argument);
  node.close();
  CHECK(catch_error([&] { node.enable_access(gpus[0], gpus[1]); }).code() == errc::closed);
  CHECK(catch_error([&] { node.disable_access(gpus[0], gpus[1]); }).code() == errc::closed);
}

TEST_CASE("a faulty reverse link leaves both directions disabled until it is repaired", "[access]") {
  const auto [simulation, node, gpus] = SimulatedTopology(unlinked_config);
  const LinkFault fault = GENERATE(LinkFault::drop, LinkFault::misread, LinkFault::miswrite, LinkFault::hang);
  simulation.inject(fault, 1, 0);
  const bool is_hang = fault == LinkFault::hang;
  CHECK(catch_error([&] {
          node.enable_access(gpus[0], gpus[1], Ways::both, is_hang ? 200ms : 30s);
        }).code() == (is_hang ? errc::timed_out : errc::driver));
  CHECK(!node.has_access(gpus[0], gpus[1]));
  CHECK(!node.has_access(gpus[1], gpus[0]));
  simulation.repair(1, 0);
  node.enable_access(gpus[0], gpus[1], Ways::both);
  CHECK(can_kernel_write(gpus[1], gpus[0]));
}

TEST_CASE("a hung verification retains its memory on both devices until its transfer completes") {
  const auto [simulation, node, gpus] = SimulatedTopology(unlinked_config);
  simulation.inject(LinkFault::hang, 1, 0);
  CHECK(catch_error([&] { node.enable_access(gpus[1], gpus[0], Ways::one, 200ms); }).code() ==
        errc::timed_out);
  std::this_thread::sleep_for(100ms);
  const auto get_live_bytes = [&](int gpu) { return node.group("g")[gpu].pool().stats().live; };
  CHECK(get_live_bytes(0) > 0);
  CHECK(get_live_bytes(1) > 0);

  simulation.repair(1, 0);
  for (int attempt = 0; attempt < 1000 && get_live_bytes(0) + get_live_bytes(1) > 0; ++attempt)
    std::this_thread::sleep_for(10ms);
  CHECK(get_live_bytes(0) + get_live_bytes(1) == 0);
}

TEST_CASE("disable_access waits for work that may use the link, and leaves it enabled on a timeout") {
  auto [simulation, node, gpus] = SimulatedTopology(linked_config);
  Buffer<int> remote = gpus[0].stream().allocate<int>(8);
  const Timeline start = node.timeline();
  gpus[1].stream().after(start.at(1));
  const Future filled = gpus[1].stream().fill(remote, 7);
  CHECK(catch_error([&] { node.disable_access(gpus[0], gpus[1], Ways::both, 10ms); }).code() ==
        errc::timed_out);
  CHECK(node.has_access(gpus[0], gpus[1], Ways::both));

  auto disabling = std::async(
      [&] { return catch_error([&] { node.disable_access(gpus[1], gpus[0], Ways::one, 60s); }).code(); });
  while (node.has_access(gpus[1], gpus[0])) std::this_thread::yield();
  CHECK(disabling.wait_for(10ms) == std::future_status::timeout);
  SECTION("until the work completes") {
    start.signal(1);
    CHECK(!disabling.get());
    filled.wait();
    CHECK(read_first_element(gpus[0], remote) == 7);
  }
  SECTION("until the topology closes") {
    CHECK(!node.close());
    CHECK(disabling.get() == errc::closed);
  }
}

TEST_CASE("copies are correct while another thread enables and disables their link") {
  const auto [simulation, node, gpus] = SimulatedTopology(linked_config);
  auto toggling = std::async([&] {
    for (int iteration = 0; iteration < 50; ++iteration) {
      node.disable_access(gpus[0], gpus[1], Ways::both, 60s);
      node.enable_access(gpus[0], gpus[1], Ways::both, 60s);
    }
  });
  Buffer<int> local = gpus[0].stream().allocate<int>(64);
  Buffer<int> remote = gpus[1].stream().allocate<int>(64);
  int value = 0;
  do {
    gpus[0].stream().fill(local, ++value);
    gpus[0].stream().copy(local, remote).wait();
    REQUIRE(read_first_element(gpus[1], remote) == value);
  } while (toggling.wait_for(0s) != std::future_status::ready);
  CHECK_NOTHROW(toggling.get());
}
