#pragma once

#include "fake_driver.hpp"
#include "tests/test_helpers.hpp"

#include <gantry/instance.hpp>

#include <catch2/catch_test_macros.hpp>

// Multi-GPU topologies through the public API, on the fake driver.
using namespace gantry;
using namespace std::chrono_literals;
using fake_driver::FaultState;
using fake_driver::GpuPair;
using fake_driver::Node;
using fake_driver::TransferMethod;
using Numbers = std::vector<int>;
using Strings = std::vector<std::string>;

constexpr Duration test_timeout = 30s;

inline Machine load_bridged_pairs_machine() {
  return load_machine("config/machines/4xa100-bridged-pairs.yaml");
}
inline Machine load_nvswitch_machine() { return load_machine("config/machines/8xh100-nvswitch.yaml"); }

/// Returns a config whose group `g` has the settings `group`, and a full mesh of `via` links.
std::string make_mesh_config(const std::string& group, const std::string& via);

Topology open_topology(const Node& node, const std::string& config,
                       const OpenOptions& options = {.timeout = test_timeout, .link_timeout = test_timeout});
/// Returns the findings of a failed open. Fails the test if `config` opens.
Findings get_open_findings(const Node& node, const std::string& config, Duration timeout = test_timeout);
/// Formats each finding of `severity` as its code and GPUs, such as `link.corrupt 0 1`.
Strings summarize_findings(const Findings& findings, Severity severity);

Numbers download(const Stream& stream, const Buffer<int>& buffer);
/// Copies `count` ints from `from` to `to` on a stream of `from`, and returns whether they match.
bool verify_copy(const Device& from, const Device& to, std::size_t count = 1000);
std::set<GpuPair> get_pool_access_pairs(const Node& node);
