#include "topologies.hpp"

#include "hal/cuda/backend.hpp"

#include <numeric>

std::string make_mesh_config(const std::string& group, const std::string& via) {
  return "{groups: {g: {" + group + "}}, links: [{within: g, via: " + via + "}]}";
}

Topology open_topology(const Node& node, const std::string& config, const OpenOptions& options) {
  const Machine machine = node->machine;
  const Plan planned = plan(parse_config(config), machine, {});
  REQUIRE(planned.status() == Status::pass);
  return Instance(hal::cuda::make_backend(node.driver(), machine)).open(planned, options);
}

Findings get_open_findings(const Node& node, const std::string& config, Duration timeout) {
  try {
    open_topology(node, config, {.timeout = timeout, .link_timeout = test_timeout});
  } catch (const Rejected& rejected) {
    return rejected.findings();
  }
  FAIL("open succeeded, but was expected to fail");
  return {};
}

Strings summarize_findings(const Findings& findings, Severity severity) {
  Strings lines;
  for (const Finding& finding : findings) {
    if (finding.severity != severity) continue;
    lines.push_back(finding.code);
    for (const int gpu : finding.gpus) lines.back() += " " + std::to_string(gpu);
  }
  return lines;
}

Numbers download(const Stream& stream, const Buffer<int>& buffer) {
  Numbers numbers(buffer.size());
  stream.copy(buffer, borrow(numbers)).wait_for(test_timeout);
  return numbers;
}

bool verify_copy(const Device& from, const Device& to, std::size_t count) {
  Numbers expected(count);
  std::iota(expected.begin(), expected.end(), 7);
  Buffer<int> source = from.stream().allocate<int>(count);
  Buffer<int> target = to.stream().allocate<int>(count);
  from.stream().copy(borrow(expected), source);
  from.stream().copy(source, target).wait_for(test_timeout);
  return download(to.stream(), target) == expected;
}

std::set<GpuPair> get_pool_access_pairs(const Node& node) {
  std::set<GpuPair> pairs;
  const Node::Locked state = node.operator->();
  for (const auto& [handle, object] : state->objects) {
    for (const int peer : object.enabled_peers) pairs.emplace(peer, object.gpu);
  }
  return pairs;
}
