#include "library_fixture.hpp"

#include <gantry/libraries/cusolver.hpp>

TEST_CASE("a dense solve matches the host", "[cusolver]") {
  const auto solve = [](const Stream& stream, std::mt19937& random) {
    constexpr int size = 1536;  // Large enough for the blocked algorithm, which has streams of its own.
    Floats matrix = make_small_integers(size * size, random);
    const Floats solution = make_small_integers(size, random);
    Floats products(size);
    for (int column = 0; column < size; ++column) {
      matrix[column * size + (column + 1) % size] = 4 * size;  // Well conditioned, once the rows are swapped.
      for (int row = 0; row < size; ++row) products[row] += matrix[column * size + row] * solution[column];
    }

    Buffer<float> a = upload(stream, matrix);
    Buffer<float> b = upload(stream, products);
    Buffer<int> info = upload(stream, std::vector{-1, -1});
    stream.native({writes(a), writes(b), writes(info)}, [&](Native& native) {
      const CusolverDn& solver = native.handle<CusolverDn>();
      int count = 0;
      check_status(cusolverDnSgetrf_bufferSize(solver, size, size, a.data(), size, &count));
      auto* work = reinterpret_cast<float*>(native.scratch(count * sizeof(float)).data());
      auto* pivots = reinterpret_cast<int*>(native.scratch(size * sizeof(int)).data());
      check_status(cusolverDnSgetrf(solver, size, size, a.data(), size, work, pivots, info.data()));
      return cusolverDnSgetrs(solver, CUBLAS_OP_N, size, 1, a.data(), size, pivots, b.data(), size,
                              info.data() + 1);
    });
    for (const int status : download(stream, info)) check_status(status);
    return compute_max_error(download(stream, b), solution);
  };
  check_on_gpu_and_slices(solve, 1e-3);
}
