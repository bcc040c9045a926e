// `wrap` and `disable_access` against the real driver's memory kinds and stream capture.
#include "node.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

namespace {

/// The suite does not link libcuda, which is absent on a machine without a GPU.
template <class Function>
Function* find_driver_function(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  REQUIRE(library != nullptr);
  void* function = dlsym(library, name);
  REQUIRE(function != nullptr);
  return reinterpret_cast<Function*>(function);
}
#define REQUIRE_DRIVER(name, ...) \
  REQUIRE(find_driver_function<decltype(name)>(#name)(__VA_ARGS__) == CUDA_SUCCESS)

/// Writes the memory with a copy and a kernel, and reads it back.
void check_wrapped_memory(const Device& gpu, void* data, std::size_t count) {
  const View<Word> view = gpu.wrap(static_cast<Word*>(data), count);
  gpu.stream().copy(std::vector<Word>(count, 41), view);
  gpu.stream().launch(kernels::increment(), cover(count), view, count);
  CHECK((download(gpu.stream(), view) == std::vector<Word>(count, 42)));
}

}  // namespace

TEST_CASE("wrap accepts each kind of memory that the GPU can access", "[wrap]") {
  require_gpu("it allocates with CUDA");
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  REQUIRE(cudaSetDevice(*gpu.gpu()) == cudaSuccess);
  constexpr std::size_t count = 1000;
  constexpr std::size_t bytes = count * sizeof(Word);
  void* data = nullptr;

  SECTION("cudaMalloc, from an interior pointer") {
    REQUIRE(cudaMalloc(&data, bytes) == cudaSuccess);
    check_wrapped_memory(gpu, static_cast<Word*>(data) + 1, count - 1);
    CHECK(cudaFree(data) == cudaSuccess);
  }
  SECTION("the default pool") {
    REQUIRE(cudaMallocAsync(&data, bytes, nullptr) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(nullptr) == cudaSuccess);
    check_wrapped_memory(gpu, data, count);
    CHECK(cudaFree(data) == cudaSuccess);
  }
  SECTION("a Gantry pool") {
    Buffer<Word> buffer = gpu.stream().allocate<Word>(count);
    check_wrapped_memory(gpu, buffer.data(), count);
  }
  SECTION("pinned") {
    REQUIRE(cudaMallocHost(&data, bytes) == cudaSuccess);
    check_wrapped_memory(gpu, data, count);
    CHECK(static_cast<Word*>(data)[count - 1] == 42);
    CHECK(cudaFreeHost(data) == cudaSuccess);
  }
  SECTION("managed") {
    REQUIRE(cudaMallocManaged(&data, bytes) == cudaSuccess);
    check_wrapped_memory(gpu, data, count);
    CHECK(cudaFree(data) == cudaSuccess);
  }
  SECTION("pageable, only if the GPU supports it") {
    int is_supported = 0;
    REQUIRE(cudaDeviceGetAttribute(&is_supported, cudaDevAttrPageableMemoryAccess, *gpu.gpu()) ==
            cudaSuccess);
    std::vector<Word> values(count);
    const error_code expected = is_supported != 0 ? error_code{} : error_code{errc::invalid_argument};
    CHECK(catch_error([&] { gpu.wrap(values.data(), count); }).code() == expected);
  }
}

TEST_CASE("wrap checks the access flags of every mapping of a VMM range", "[wrap]") {
  require_gpu("it allocates with CUDA");
  const Topology node = open_node();
  const Device gpu = node.device("main.0");
  REQUIRE(cudaSetDevice(*gpu.gpu()) == cudaSuccess);
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = *gpu.gpu();
  std::size_t bytes = 0;
  REQUIRE_DRIVER(cuMemGetAllocationGranularity, &bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);

  // Two mappings, and then an unmapped range.
  CUdeviceptr base = 0;
  REQUIRE_DRIVER(cuMemAddressReserve, &base, 3 * bytes, 0, 0, 0);
  std::array<CUmemGenericAllocationHandle, 2> handles{};
  for (std::size_t index = 0; index < handles.size(); ++index) {
    REQUIRE_DRIVER(cuMemCreate, &handles[index], bytes, &properties, 0);
    REQUIRE_DRIVER(cuMemMap, base + index * bytes, bytes, 0, handles[index], 0);
  }
  const auto set_access = [&](std::size_t index, CUmemAccess_flags flags) {
    const CUmemAccessDesc access{properties.location, flags};
    REQUIRE_DRIVER(cuMemSetAccess, base + index * bytes, bytes, &access, 1);
  };
  const auto is_rejected = [&](auto* first, std::size_t length) {
    return catch_error([&] { gpu.wrap(first, length); }).code() == errc::invalid_argument;
  };
  auto* data = reinterpret_cast<Word*>(base);
  const std::size_t count = bytes / sizeof(Word);

  CHECK(is_rejected(data, 1));
  set_access(0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  check_wrapped_memory(gpu, data, count);
  CHECK(is_rejected(data, count + 1));
  set_access(1, CU_MEM_ACCESS_FLAGS_PROT_READ);
  CHECK(is_rejected(data, 2 * count));
  CHECK_FALSE(is_rejected(static_cast<const Word*>(data), 2 * count));
  set_access(1, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  check_wrapped_memory(gpu, data + 1, 2 * count - 1);
  CHECK(is_rejected(data, 2 * count + 1));

  for (std::size_t index = 0; index < handles.size(); ++index) {
    REQUIRE_DRIVER(cuMemUnmap, base + index * bytes, bytes);
    REQUIRE_DRIVER(cuMemRelease, handles[index]);
  }
  REQUIRE_DRIVER(cuMemAddressFree, base, 3 * bytes);
}

TEST_CASE("disable_access waits for a raw stream, and leaves its capture valid", "[raw-stream]") {
  require_gpu("it runs CUDA code");
  const Topology node = open_node(2);
  const Device from = node.device("main.0");
  const Device to = node.device("main.1");
  node.enable_access(from, to);
  const CudaStream raw_stream = from.stream().cuda_stream();
  from.stream().done().wait();
  const auto disable = [&] {
    return catch_error([&] { node.disable_access(from, to, Ways::one, 50ms); }).code();
  };

  std::atomic<bool> is_released = false;
  const auto block = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
  REQUIRE(cudaLaunchHostFunc(raw_stream, block, &is_released) == cudaSuccess);
  CHECK(disable() == errc::timed_out);
  is_released = true;
  is_released.notify_all();
  REQUIRE(cudaStreamSynchronize(raw_stream) == cudaSuccess);

  REQUIRE(cudaStreamBeginCapture(raw_stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(std::async(std::launch::async, disable).get() == errc::timed_out);
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamEndCapture(raw_stream, &graph) == cudaSuccess);
  cudaGraphDestroy(graph);
  node.disable_access(from, to);
  CHECK_FALSE(node.has_access(from, to));
}
