// `wrap` of memory whose access flags differ from the topology's links.
#include "communicator_fixture.hpp"

#include <catch2/generators/catch_generators.hpp>

namespace {

constexpr auto read_write = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

/// 64 ints that the fake driver treats as an allocation of external code.
class ExternalAllocation {
 public:
  ExternalAllocation(const Node& node, fake_driver::Allocation allocation) : node_(node) {
    allocation.bytes = values.size() * sizeof(int);
    node->memory[get_address()] = std::move(allocation);
  }
  ExternalAllocation(const ExternalAllocation&) = delete;
  ExternalAllocation& operator=(const ExternalAllocation&) = delete;
  ~ExternalAllocation() { node_->memory.erase(get_address()); }

  View<int> wrap_on(const Device& device) { return device.wrap(values.data(), values.size()); }

  Numbers values = Numbers(64, 5);

 private:
  std::byte* get_address() { return reinterpret_cast<std::byte*>(values.data()); }

  const Node& node_;
};

/// `g.1` and `g.2` have links to `g.0`, which is GPU 1. A pool of GPU 1 gives access to `g.2` only.
struct ExternalMemoryFixture : CommunicatorFixture {
  ExternalMemoryFixture() {
    for (const std::size_t peer : {1, 2})
      topology.enable_access(group[peer], group[0], Ways::one, test_timeout);
    node->create(&pool, {.kind = fake_driver::Kind::pool, .gpu = 1, .enabled_peers = {3}});
  }
  ~ExternalMemoryFixture() { node->destroy(pool, fake_driver::Kind::pool); }

  CUmemoryPool pool = nullptr;
};

}  // namespace

TEST_CASE_METHOD(ExternalMemoryFixture, "a linked GPU uses wrapped memory only if its flags allow it",
                 "[wrap]") {
  const fake_driver::Allocation vmm{
      .gpu = 1,
      .mappings = {{{1, read_write}, {2, read_write}, {3, read_write}}, {{1, read_write}, {3, read_write}}}};
  ExternalAllocation memory(node,
                            GENERATE(true, false) ? fake_driver::Allocation{.gpu = 1, .pool = pool} : vmm);
  const View<int> view = memory.wrap_on(group[0]);
  const Stream excluded = group[1].stream();
  const Error error = catch_error([&] { excluded.fill(view, 6).wait_for(test_timeout); });
  CHECK(error.code() == errc::invalid_argument);
  CHECK(contains_text(error, "wrapped memory"));

  node->peer_transfers.clear();
  Buffer<int> copy = excluded.allocate<int>(view.size());
  excluded.copy(view, copy);
  CHECK(download(excluded, copy) == Numbers(64, 5));
  CHECK(node->peer_transfers.empty());

  group[2].stream().fill(view, 7).wait_for(test_timeout);
  CHECK(memory.values == Numbers(64, 7));
  CHECK(node->count_calls("cuMemRelease") == node->count_calls("cuMemRetainAllocationHandle"));
}

TEST_CASE_METHOD(ExternalMemoryFixture,
                 "wrapped plain memory follows the links, and pinned memory needs none", "[wrap]") {
  ExternalAllocation plain(node, {.gpu = 1});
  group[1].stream().fill(plain.wrap_on(group[0]), 6).wait_for(test_timeout);
  CHECK(plain.values == Numbers(64, 6));
  ExternalAllocation pinned(node, {});
  group[0].stream().fill(pinned.wrap_on(group[1]), 7).wait_for(test_timeout);
  CHECK(pinned.values == Numbers(64, 7));
}

TEST_CASE_METHOD(ExternalMemoryFixture, "wrap rejects memory that its own GPU cannot use", "[wrap]") {
  const auto is_rejected = [&](auto* data, std::size_t count, std::string_view reason) {
    const Error error = catch_error([&] { group[0].wrap(data, count); });
    return error.code() == errc::invalid_argument && contains_text(error, reason);
  };
  ExternalAllocation remote(node, {.gpu = 2});
  CHECK(is_rejected(remote.values.data(), 64, "GPU 2"));
  Numbers pageable(4);
  CHECK(is_rejected(pageable.data(), 4, "pageable"));
  node->attributes[CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS] = 1;
  CHECK(group[0].wrap(pageable.data(), 4).size() == 4);

  ExternalAllocation vmm(node,
                         {.gpu = 1, .mappings = {{{1, read_write}}, {{1, CU_MEM_ACCESS_FLAGS_PROT_READ}}}});
  CHECK(group[0].wrap(vmm.values.data(), 32).size() == 32);
  CHECK(is_rejected(vmm.values.data(), 33, "cuMemSetAccess"));
  CHECK(group[0].wrap(std::as_const(vmm.values).data(), 64).size() == 64);
  CHECK(is_rejected(std::as_const(vmm.values).data(), 65, "cuMemSetAccess"));
}

TEST_CASE_METHOD(ExternalMemoryFixture, "a collective rejects wrapped memory that a member cannot access",
                 "[wrap][nccl]") {
  ExternalAllocation memory(node, {.gpu = 1, .pool = pool});
  const auto all_reduce_with = [&](const Device& peer) {
    Buffer<int> buffer = peer.stream().allocate<int>(64);
    peer.stream().fill(buffer, 1);
    std::vector<View<int>> views{memory.wrap_on(group[0]), buffer};
    Communicator({"pair", {group[0], peer}}).all_reduce(views, views).wait_for(test_timeout);
  };
  CHECK(contains_text(catch_error([&] { all_reduce_with(group[1]); }), "that g.1 cannot access"));
  all_reduce_with(group[2]);
  CHECK(memory.values == Numbers(64, 6));
}
