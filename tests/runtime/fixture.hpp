#pragma once

#include "tests/topology/simulated.hpp"

/// Two simulated GPUs with two streams each, and a timeline that nothing submitted signals.
struct RuntimeFixture : SimulatedTopology {
  RuntimeFixture()
      : SimulatedTopology(
            "{validation: false, groups: {main: {count: 2, streams: 2, pools: {main: {limit: 1MiB}}}}}") {}

  /// Makes later submissions on `target` fail with `errc::driver`, until it recovers.
  void fail_stream(const Stream& target) const {
    const Timeline failed = node.timeline();
    failed.fail(errc::driver);
    target.after(failed.at(1));
  }

  Device device = gpus[0];
  Stream stream = device.stream(0);
  Stream other_stream = gpus[1].stream(0);
  Timeline timeline = node.timeline("unsignaled");
};
