// Compares `gpu.cuda()` with the CUDA runtime API.
#include "../conformance/node.hpp"

#include <gantry/cuda.hpp>
#include <gantry/cuda_runtime.hpp>

#include <algorithm>

namespace {

Topology open_gpu(int slices = 1) {
  require_gpu("it controls a CUDA context");
  return open_node(slices);
}

void require_cuda_success(cudaError_t status) { REQUIRE(status == cudaSuccess); }

}  // namespace

TEST_CASE("the runtime's version, GPUs and errors can be read, with or without a driver", "[runtime]") {
  CHECK(cuda_runtime_version() == Version{CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10});
  CHECK(CudaError{cudaErrorIllegalAddress}.name() == "cudaErrorIllegalAddress");
  CHECK(contains_text(std::string(CudaError{cudaErrorIllegalAddress}.text()), "illegal memory access"));
  CHECK_FALSE(CudaError{});

  const cudaError_t status = cudaSetDevice(-1);
  CHECK(last_cuda_error().code == status);
  CHECK(take_cuda_error().code == status);
  // A runtime that failed to initialize returns that error permanently.
  if (status == cudaErrorInvalidDevice) CHECK_FALSE(last_cuda_error());
  CHECK(current_gpu().has_value() == (status == cudaErrorInvalidDevice));
  CHECK(gpu_count() ==
        std::ranges::count_if(Instance::discover().physical_devices(), &PhysicalDevice::visible));
}

TEST_CASE("a GPU is made current permanently, for a scope, or on a new thread", "[current]") {
  const Topology node = open_gpu(2);
  const Device gpu = node.device("main.1");
  const Cuda cuda = gpu.cuda();
  std::vector<bool> current;
  std::optional<int> ordinal;
  std::jthread([&] {
    current.push_back(cuda.is_current());
    {
      const CurrentScope scope = cuda.use();
      current.push_back(cuda.is_current());
    }
    current.push_back(cuda.is_current());
    cuda.make_current();
    current.push_back(cuda.is_current());
  }).join();
  std::jthread([&] {
    gpu.prepare_thread();
    current.push_back(cuda.is_current());
    ordinal = current_gpu();
  }).join();
  CHECK(current == std::vector{false, true, false, true, true});
  CHECK(ordinal == gpu.gpu());
}

TEST_CASE("properties and attributes are the runtime's", "[properties]") {
  const Topology node = open_gpu(2);
  const Cuda cuda = node.device("main.1").cuda();
  cudaDeviceProp expected{};
  require_cuda_success(cudaGetDeviceProperties(&expected, *node.device("main.1").gpu()));
  const CudaProperties actual = cuda.properties();
  CHECK(actual.info.model == expected.name);
  CHECK(actual.info.compute == Version{expected.major, expected.minor});
  CHECK(actual.info.multiprocessors == expected.multiProcessorCount);
  CHECK(actual.info.warp_size == expected.warpSize);
  CHECK(actual.info.max_threads == expected.maxThreadsPerBlock);
  CHECK(actual.info.max_block ==
        Extent{expected.maxThreadsDim[0], expected.maxThreadsDim[1], expected.maxThreadsDim[2]});
  CHECK(actual.info.max_grid ==
        Extent{expected.maxGridSize[0], expected.maxGridSize[1], expected.maxGridSize[2]});
  CHECK(actual.info.max_shared == expected.sharedMemPerBlockOptin);
  CHECK(actual.memory == expected.totalGlobalMem);
  CHECK(actual.l2_cache == expected.l2CacheSize);
  CHECK(actual.memory_bus_bits == expected.memoryBusWidth);
  CHECK(actual.threads_per_multiprocessor == expected.maxThreadsPerMultiProcessor);
  CHECK(actual.ecc == (expected.ECCEnabled != 0));
  CHECK(cuda.driver_version() == node.plan().machine.cuda);

  CHECK(cuda.attribute(cudaDevAttrMaxRegistersPerBlock) == expected.regsPerBlock);
  CHECK(cuda.try_flag(cudaDevAttrUnifiedAddressing) == true);
  CHECK(cuda.flag(cudaDevAttrIntegrated) == (expected.integrated != 0));
  CHECK_FALSE(cuda.try_attribute(0));
  CHECK_FALSE(cuda.try_flag(250));
  CHECK(catch_error([&] { cuda.attribute(250); }).code() == errc::unsupported);
  CHECK(catch_error([&] { cuda.peer_properties(node.device("main.0")); }).code() == errc::invalid_argument);

  const cudaChannelFormatDesc float4{32, 32, 32, 32, cudaChannelFormatKindFloat};
  std::size_t width = 0;
  require_cuda_success(cudaDeviceGetTexture1DLinearMaxWidth(&width, &float4, *node.device("main.1").gpu()));
  CHECK(cuda.max_linear_texture({.channels = 4}) == width);
}

TEST_CASE("flags are set, except those that CUDA cannot disable", "[flags]") {
  const Topology node = open_gpu();
  const Cuda cuda = node.device("main.0").cuda();
  const ContextFlags before = cuda.flags();
  cuda.set_flags({Schedule::blocking});
  unsigned flags = 0;
  require_cuda_success(cudaGetDeviceFlags(&flags));
  CHECK((flags & cudaDeviceScheduleMask) == cudaDeviceScheduleBlockingSync);
  CHECK(catch_error([&] { cuda.set_flags({.map_host = false}); }).code() == errc::unsupported);
  CHECK(catch_error([&] { cuda.set_flags({.keep_local_memory = false}); }).code() == errc::unsupported);
  CHECK(cuda.flags() == ContextFlags{Schedule::blocking, true, true});
  cuda.set_flags(before);
}

TEST_CASE("external allocations use the current pool", "[driver-pools]") {
  const Topology node = open_gpu();
  const Device gpu = node.device("main.0");
  const Cuda cuda = gpu.cuda();
  cudaMemPool_t default_pool = nullptr;
  require_cuda_success(cudaDeviceGetDefaultMemPool(&default_pool, *gpu.gpu()));
  CHECK(cuda.default_pool() == default_pool);
  CHECK(cuda.current_pool() == default_pool);

  cuda.set_current_pool(cuda.pool());
  CHECK(cuda.current_pool() == cuda.pool("main"));
  CHECK(gpu.pool().stats().reserved < 64 << 20);
  void* external_memory = nullptr;
  require_cuda_success(cudaMallocAsync(&external_memory, 64 << 20, cudaStreamPerThread));
  CHECK(gpu.pool().stats().reserved >= 64 << 20);
  require_cuda_success(cudaFreeAsync(external_memory, cudaStreamPerThread));
  cuda.synchronize();
  cuda.set_current_pool(default_pool);
  CHECK(cuda.current_pool() == default_pool);
}

TEST_CASE("graph memory is counted, trimmed, and its peaks reset", "[graph-memory]") {
  const Topology node = open_gpu();
  const Cuda cuda = node.device("main.0").cuda();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  void* memory = nullptr;
  require_cuda_success(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal));
  require_cuda_success(cudaMallocAsync(&memory, 64 << 20, cudaStreamPerThread));
  require_cuda_success(cudaFreeAsync(memory, cudaStreamPerThread));
  require_cuda_success(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  require_cuda_success(cudaGraphInstantiate(&executable, graph, 0));
  require_cuda_success(cudaGraphLaunch(executable, cudaStreamPerThread));
  cuda.synchronize();
  CHECK(cuda.graph_memory().reserved >= 64 << 20);
  require_cuda_success(cudaGraphExecDestroy(executable));
  require_cuda_success(cudaGraphDestroy(graph));

  cuda.trim_graph_memory();
  CHECK(cuda.graph_memory(GraphCounter::reserved) == 0);
  cuda.reset_graph_peak(GraphCounter::used_peak);
  CHECK(cuda.graph_memory().used_peak == 0);
  CHECK(cuda.graph_memory().reserved_peak >= 64 << 20);
  cuda.reset_graph_peaks();
  CHECK(cuda.graph_memory().reserved_peak == 0);
}

TEST_CASE("allocating and trimming leave an external stream capture valid", "[capture]") {
  const Topology node = open_gpu();
  const Device gpu = node.device("main.0");
  const CurrentScope scope = gpu.cuda().use();
  require_cuda_success(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
  CHECK_NOTHROW(gpu.stream().allocate<char>(1 << 20, {.zero = false}));
  CHECK_NOTHROW(gpu.allocate_pinned<char>(1 << 20));
  CHECK_NOTHROW(gpu.pool().trim());
  cudaGraph_t graph = nullptr;
  require_cuda_success(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  require_cuda_success(cudaGraphDestroy(graph));
}

TEST_CASE("the persisting L2 cache resets, and RDMA writes flush where the GPU can", "[flushes]") {
  const Topology node = open_gpu();
  const Cuda cuda = node.device("main.0").cuda();
  CHECK_NOTHROW(cuda.reset_persisting_l2());
  const bool is_supported = (cuda.attribute(cudaDevAttrGPUDirectRDMAFlushWritesOptions) &
                             cudaFlushGPUDirectRDMAWritesOptionHost) != 0;
  for (const RdmaScope scope : {RdmaScope::owner, RdmaScope::all_devices})
    CHECK(catch_error([&] { cuda.flush_rdma_writes(scope); }).code() ==
          (is_supported ? error_code{} : errc::unsupported));
}

TEST_CASE("synchronising a GPU covers every slice's blocked work, and external work", "[synchronize]") {
  const Topology node = open_gpu(2);
  const Device other = node.device("main.1");
  HostBuffer<Word> results = other.allocate_pinned<Word>(2);
  const Timeline start = node.timeline();
  other.stream().after(start.at(1));
  other.stream().launch(kernels::increment(), {1, 1}, results, 1);
  const std::jthread starter([&] {
    std::this_thread::sleep_for(20ms);
    start.signal(1);
  });
  node.device("main.0").cuda().synchronize();
  CHECK(results.read()[0] == 1);

  Word expected_hash = 0;
  for (Word iteration = 0; iteration < 500; ++iteration) {
    kernels::launch_hash_combine(cudaStreamPerThread, results.data() + 1, iteration);
    expected_hash = kernels::compute_hash(expected_hash, iteration);
  }
  other.cuda().synchronize();
  CHECK(results.read()[1] == expected_hash);
}

// Destroys the context that other tests share, so it runs in a subprocess.
TEST_CASE("destroyed context", "[.]") {
  Topology node = open_gpu(2);
  const Device gpu = node.device("main.0");
  const Cuda cuda = gpu.cuda();
  const std::uint64_t free = gpu.memory().free;
  const std::uint64_t stack = gpu.settings().limits.at(Limit::stack);
  gpu.configure({.limits = {{Limit::stack, 2 * stack}}});
  Buffer<char> buffer = node.device("main.1").stream().allocate<char>(1 << 30);
  HostBuffer<Word> pinned = gpu.allocate_pinned<Word>(1);
  void* external_memory = nullptr;
  require_cuda_success(cudaMalloc(&external_memory, 1 << 30));
  const Future running = gpu.stream().launch(kernels::increment(), {1, 1}, pinned, 1);
  gpu.stream().flush();
  const Future blocked = gpu.stream().after(gpu.lost());

  cuda.destroy_context();
  CHECK(wait_for_result(running) == error_code{});
  CHECK(wait_for_result(blocked) == errc::closed);
  for (const auto& call : std::vector<std::function<void()>>{
           [&] { gpu.stream().fill(buffer, 0); }, [&] { pinned.read(); }, [&] { gpu.memory(); },
           [&] { cuda.make_current(); }, [&] { cuda.destroy_context(); }})
    CHECK(catch_error(call).code() == errc::closed);

  // The old buffers are destroyed after a new context exists, and must not affect it.
  node = open_node(2);
  const Device reopened = node.device("main.0");
  CHECK(reopened.settings().limits.at(Limit::stack) == stack);
  CHECK(reopened.memory().free + (256 << 20) > free);
  buffer.reset();
  pinned.reset();
  CHECK_NOTHROW(reopened.stream().self_test());
}

TEST_CASE("destroyed context after a fault", "[.]") {
  const Topology node = open_gpu(2);
  const Device gpu = node.device("main.0");
  Buffer<char> buffer = node.device("main.1").stream().allocate<char>(1 << 20);
  HostBuffer<Word> pinned = gpu.allocate_pinned<Word>(1);
  CHECK(wait_for_result(gpu.stream().launch(kernels::fail_assertion(), {1, 1}, 0)) == errc::device_assert);
  CHECK(catch_error([&] { gpu.cuda().synchronize(); }).code() == errc::device_assert);

  gpu.cuda().destroy_context();
  CHECK(catch_error([&] { pinned.read(); }).code() == errc::closed);
  CHECK(catch_error([&] { gpu.stream().fill(buffer, 0); }).code() == errc::closed);

  // CUDA does not guarantee recovery, so a new topology is either rejected or healthy.
  try {
    const Topology reopened = open_node();
    CHECK_NOTHROW(reopened.device("main.0").stream().self_test());
  } catch (const Rejected& rejected) {
    WARN("the GPU did not open again: " << rejected.what());
  }
}

TEST_CASE("destroying the context frees its resources, fails open handles, and allows a new one",
          "[destroy]") {
  require_gpu("it controls a CUDA context");
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  for (const char* test : {"destroyed context", "destroyed context after a fault"})
    CHECK(std::system(("'" + self + "' '" + test + "'").c_str()) == 0);
}
