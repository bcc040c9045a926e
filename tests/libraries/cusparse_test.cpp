#include "library_fixture.hpp"

#include <gantry/libraries/cusparse.hpp>

TEST_CASE("a sparse product matches the host", "[cusparse]") {
  check_on_gpu_and_slices([](const Stream& stream, std::mt19937& random) {
    constexpr int size = 20'000;
    std::vector<int> row_starts{0};
    std::vector<int> columns;
    for (int row = 0; row < size; ++row) {
      for (auto column = random() % size; column < size; column += 1 + random() % 4000)
        columns.push_back(static_cast<int>(column));
      row_starts.push_back(static_cast<int>(columns.size()));
    }
    const Floats values = make_small_integers(columns.size(), random);
    const Floats vector = make_small_integers(size, random);
    Floats expected(size);
    for (int row = 0; row < size; ++row) {
      for (int index = row_starts[row]; index < row_starts[row + 1]; ++index)
        expected[row] += values[index] * vector[columns[index]];
    }

    const Buffer<int> starts = upload(stream, row_starts);
    const Buffer<int> column_indices = upload(stream, columns);
    const Buffer<float> entries = upload(stream, values);
    const Buffer<float> x = upload(stream, vector);
    Buffer<float> y = stream.allocate<float>(size);
    cusparseConstSpMatDescr_t matrix = nullptr;
    cusparseConstDnVecDescr_t in = nullptr;
    cusparseDnVecDescr_t out = nullptr;
    check_status(cusparseCreateConstCsr(&matrix, size, size, std::ssize(values), starts.data(),
                                        column_indices.data(), entries.data(), CUSPARSE_INDEX_32I,
                                        CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
    check_status(cusparseCreateConstDnVec(&in, size, x.data(), CUDA_R_32F));
    check_status(cusparseCreateDnVec(&out, size, y.data(), CUDA_R_32F));
    const std::tuple descriptors{make_descriptor_owner(matrix, cusparseDestroySpMat),
                                 make_descriptor_owner(in, cusparseDestroyDnVec),
                                 make_descriptor_owner(out, cusparseDestroyDnVec)};

    stream.native({reads(starts), reads(column_indices), reads(entries), reads(x), writes(y)},
                  [&](Native& native) {
                    const float one = 1;
                    const auto call_spmv = [&](auto function, auto last) {
                      return function(native.handle<Cusparse>(), CUSPARSE_OPERATION_NON_TRANSPOSE, &one,
                                      matrix, in, &one, out, CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, last);
                    };
                    std::size_t bytes = 0;
                    check_status(call_spmv(cusparseSpMV_bufferSize, &bytes));
                    return call_spmv(cusparseSpMV, native.scratch(bytes).data());
                  });
    return compute_max_error(download(stream, y), expected);
  });
}
