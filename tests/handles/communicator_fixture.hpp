#pragma once

#include "fake_nccl.hpp"
#include "topology_fixture.hpp"

#include <gantry/libraries/nccl.hpp>

using Table = std::vector<Numbers>;
using Buffers = std::vector<Buffer<int>>;

/// Three GPUs, none of which is GPU 0.
struct CommunicatorFixture : fake_driver::Nccl, TopologyFixture {
  explicit CommunicatorFixture(const std::string& settings = "")
      : TopologyFixture("devices: [1, 2, 3], " + settings) {}

  Group make_subgroup(std::size_t first, std::size_t count) const {
    const auto members = std::span(group.members()).subspan(first, count);
    return {"part", {members.begin(), members.end()}};
  }
  /// Blocks the stream of `member` until the returned timeline reaches 1.
  Timeline block_member(std::size_t member) const {
    Timeline gate = topology.timeline("gate");
    group[member].stream().after(gate.at(1));
    return gate;
  }
};

inline Buffers upload(const Group& group, const Table& table) {
  Buffers buffers;
  for (const Numbers& numbers : table) {
    const Stream stream = group[buffers.size()].stream();
    stream.copy(Numbers(numbers), buffers.emplace_back(stream.allocate<int>(numbers.size())));
  }
  return buffers;
}

/// Relies only on stream order, with no explicit wait for earlier work.
inline Table download(const Group& group, const Buffers& buffers) {
  Table table;
  for (const Buffer<int>& buffer : buffers) table.push_back(::download(group[table.size()].stream(), buffer));
  return table;
}
