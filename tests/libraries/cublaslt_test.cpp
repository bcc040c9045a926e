#include "library_fixture.hpp"

#include <gantry/libraries/cublaslt.hpp>

TEST_CASE("a cuBLASLt matmul matches the host, on views of any alignment", "[cublaslt]") {
  check_on_gpu_and_slices([](const Stream& stream, std::mt19937& random) {
    constexpr int size = 96;
    const Floats left = make_small_integers(size * size, random);
    const Floats right = make_small_integers(size * size, random);
    const Floats expected = multiply_on_host(left, right, size);
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t square = nullptr;
    check_status(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
    check_status(cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, size, size, size));
    const std::pair descriptors{make_descriptor_owner(operation, cublasLtMatmulDescDestroy),
                                make_descriptor_owner(square, cublasLtMatrixLayoutDestroy)};

    double error = 0;
    for (const std::size_t offset : {0, 1}) {
      const auto matrix = [&] { return stream.allocate<float>(left.size() + offset).view(offset); };
      const View<float> a = matrix();
      const View<float> b = matrix();
      const View<float> c = matrix();
      stream.copy(borrow(left), a);
      stream.copy(borrow(right), b);
      stream.native({reads(a), reads(b), writes(c)}, [&](Native& native) {
        const float one = 1;
        return native.handle<CublasLt>().matmul(operation, &one, {a.data(), square}, {b.data(), square}, &one,
                                                {c.data(), square}, {c.data(), square});
      });
      error = std::max(error, compute_max_error(download(stream, c), expected));
    }
    return error;
  });
}
