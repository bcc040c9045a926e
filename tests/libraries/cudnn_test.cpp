#include "library_fixture.hpp"

#include <gantry/libraries/cudnn.hpp>

TEST_CASE("a cuDNN convolution matches the host", "[cudnn]") {
  check_on_gpu_and_slices([](const Stream& stream, std::mt19937& random) {
    constexpr int channels = 8;
    constexpr int side = 18;
    constexpr int out_side = side - 2;
    const Floats image = make_small_integers(channels * side * side, random);
    const Floats weights = make_small_integers(channels * channels * 9, random);
    Floats expected(channels * out_side * out_side);
    for (int index = 0; index < std::ssize(expected); ++index) {
      const int filter = index / (out_side * out_side);
      const int corner = index / out_side % out_side * side + index % out_side;
      for (int tap = 0; tap < channels * 9; ++tap) {
        expected[index] += weights[filter * channels * 9 + tap] *
                           image[tap / 9 * side * side + corner + tap % 9 / 3 * side + tap % 3];
      }
    }

    cudnnTensorDescriptor_t in = nullptr;
    cudnnTensorDescriptor_t out = nullptr;
    cudnnFilterDescriptor_t filters = nullptr;
    cudnnConvolutionDescriptor_t convolution = nullptr;
    check_status(cudnnCreateTensorDescriptor(&in) | cudnnCreateTensorDescriptor(&out) |
                 cudnnCreateFilterDescriptor(&filters) | cudnnCreateConvolutionDescriptor(&convolution));
    const std::tuple descriptors{make_descriptor_owner(in, cudnnDestroyTensorDescriptor),
                                 make_descriptor_owner(out, cudnnDestroyTensorDescriptor),
                                 make_descriptor_owner(filters, cudnnDestroyFilterDescriptor),
                                 make_descriptor_owner(convolution, cudnnDestroyConvolutionDescriptor)};
    check_status(
        cudnnSetTensor4dDescriptor(in, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, channels, side, side));
    check_status(cudnnSetTensor4dDescriptor(out, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, channels, out_side,
                                            out_side));
    check_status(
        cudnnSetFilter4dDescriptor(filters, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, channels, channels, 3, 3));
    check_status(cudnnSetConvolution2dDescriptor(convolution, 0, 0, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                                 CUDNN_DATA_FLOAT));

    const Buffer<float> x = upload(stream, image);
    const Buffer<float> w = upload(stream, weights);
    Buffer<float> y = stream.allocate<float>(expected.size());
    stream.native({reads(x), reads(w), writes(y)}, [&](Native& native) {
      constexpr auto algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
      const float one = 1;
      const Cudnn& cudnn = native.handle<Cudnn>();
      std::size_t bytes = 0;
      check_status(
          cudnnGetConvolutionForwardWorkspaceSize(cudnn, in, filters, convolution, out, algorithm, &bytes));
      return cudnnConvolutionForward(cudnn, &one, in, x.data(), filters, w.data(), convolution, algorithm,
                                     native.scratch(bytes).data(), bytes, &one, out, y.data());
    });
    return compute_max_error(download(stream, y), expected);
  });
}
