#include "library_fixture.hpp"

#include <gantry/libraries/cublas.hpp>

namespace {

template <class Handle, bool use_native_here>
double compute_gemm_error(const Stream& stream, std::mt19937& random) {
  constexpr int size = 96;
  const Floats left = make_small_integers(size * size, random);
  const Floats right = make_small_integers(size * size, random);
  const Buffer<float> a = upload(stream, left);
  const Buffer<float> b = upload(stream, right);
  Buffer<float> c = stream.allocate<float>(left.size());
  const auto multiply = [&](Native& native) {
    const float one = 1;
    return cublasSgemm(native.handle<Handle>(), CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one, a.data(),
                       size, b.data(), size, &one, c.data(), size);
  };
  const std::vector<Access> accesses{reads(a), reads(b), writes(c)};
  use_native_here ? stream.native_here(accesses, multiply) : stream.native(accesses, multiply);
  return compute_max_error(download(stream, c), multiply_on_host(left, right, size));
}

}  // namespace

TEST_CASE("a GEMM matches the host", "[cublas]") {
  check_on_gpu_and_slices(compute_gemm_error<Cublas, false>);
}

TEST_CASE("a GEMM on application threads matches the host", "[cublas][native_here]") {
  check_on_gpu_and_slices(compute_gemm_error<Cublas, true>);
}

TEST_CASE("cuBLAS respects a pool's limit, and works with a smaller workspace", "[cublas]") {
  const Topology topology = open_gpu("pools: {main: {limit: 8MiB}}");
  const Device gpu = topology.devices()[0];
  error_code error;
  gpu.stream().native({}, [](Native& native) { native.handle<Cublas>(); }).wait(error);
  CHECK(error == errc::out_of_memory);

  gpu.stream().recover();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  CHECK(compute_gemm_error<CublasWith<4 << 20>, false>(gpu.stream(), random) == 0);
  CHECK(gpu.pool().stats().tags.at(0).tag == "cuBLAS workspace");
  CHECK(gpu.pool().stats().live == 4 << 20);
}

TEST_CASE("cuBLAS faults", "[.]") {
  Topology topology = open_gpu("streams: 1");
  const auto scale_invalid_address = [](Native& native) {
    const float two = 2;
    return cublasSscal(native.handle<Cublas>(), 1024, &two, reinterpret_cast<float*>(256), 1);
  };
  error_code error;
  topology.devices()[0].stream().native({}, scale_invalid_address).wait_for(60s, error);
  CHECK(error == errc::illegal_address);
  CHECK_FALSE(topology.close());
}

TEST_CASE("a topology with a cuBLAS handle closes after a fault", "[cublas][faults]") {
  check_in_subprocess("cuBLAS faults");
}
