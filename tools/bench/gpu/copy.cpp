// Copies, each timed from the call until the transfer completes.
#include "bench.hpp"

#include <gantry/text.hpp>

#include <numeric>
#include <random>

namespace bench {
namespace {

using ByteView = gantry::View<char>;
constexpr std::size_t gibibyte = std::size_t{1} << 30;

void fill_pseudorandom(const ByteView& host) {
  Word word = host.size();
  for (std::size_t offset = 0; offset < host.size(); offset += sizeof word) {
    word = word * 6364136223846793005 + 1;
    std::memcpy(host.data() + offset, &word, std::min(sizeof word, host.size() - offset));
  }
}

/// Checks Gantry's copy in either direction against the driver's.
void verify_copy(const BenchmarkFixture& fixture, const ByteView& host, const ByteView& device,
                 bool is_upload) {
  std::vector<char> reference(host.size());
  fill_pseudorandom(is_upload ? host : gantry::borrow(reference));
  if (is_upload) {
    fixture.stream.fill(device, 0);
    fixture.stream.copy(host, device).wait();
    check_cuda(cudaMemcpy(reference.data(), device.data(), host.size(), cudaMemcpyDefault));
  } else {
    std::memset(host.data(), 0, host.size());
    check_cuda(cudaMemcpy(device.data(), reference.data(), host.size(), cudaMemcpyDefault));
    check_cuda(cudaDeviceSynchronize());
    fixture.stream.copy(device, host).wait();
  }
  require(std::memcmp(host.data(), reference.data(), host.size()) == 0,
          "a copy's destination differs from its source");
}

Result compare_copy(const BenchmarkFixture& fixture, const ByteView& host, const ByteView& device,
                    bool is_upload, const std::string& unit, double target, int round_count) {
  const ByteView& from = is_upload ? host : device;
  const ByteView& to = is_upload ? device : host;
  const auto make_round = [&](auto copy) -> RoundFunction {
    return [&, copy] {
      std::vector<double> times(std::clamp<std::size_t>((32 << 20) / from.size(), 1, 100));
      for (double& time : times) {
        const double start = get_time_us();
        copy();
        time = get_time_us() - start;
      }
      return unit == "us" ? compute_quantile(times, 0.5)
                          : static_cast<double>(from.size()) / compute_quantile(times, 0.5) / 1e3;
    };
  };
  // cudaMemcpy may return before an upload completes, so the baseline synchronizes its stream.
  return compare_rounds(
      unit, target, round_count, make_round([&] { fixture.stream.copy(from, to).wait(); }), make_round([&] {
        check_cuda(
            cudaMemcpyAsync(to.data(), from.data(), from.size(), cudaMemcpyDefault, fixture.baseline_stream));
        check_cuda(cudaStreamSynchronize(fixture.baseline_stream));
      }));
}

std::vector<Result> measure_large_copy(const BenchmarkFixture& fixture, const ByteView& host, bool is_upload,
                                       double target) {
  gantry::Buffer<char> device = fixture.stream.allocate<char>(host.size());
  verify_copy(fixture, host, device, is_upload);
  return {compare_copy(fixture, host, device, is_upload, "GB/s", target, 7)};
}

std::vector<Result> measure_pageable_copy(const BenchmarkFixture& fixture, bool is_upload, double target) {
  std::vector<char> host(gibibyte);
  return measure_large_copy(fixture, gantry::borrow(host), is_upload, target);
}

std::vector<Result> measure_pinned_copy(BenchmarkFixture& fixture) {
  return measure_large_copy(fixture, fixture.gpu.allocate_pinned<char>(gibibyte), true, 0.97);
}

std::vector<Result> measure_scatter(BenchmarkFixture& fixture) {
  constexpr std::size_t count = 1000;
  constexpr std::size_t size = 4096;
  gantry::HostBuffer<char> host = fixture.gpu.allocate_pinned<char>(2 * count * size);
  gantry::Buffer<char> device = fixture.stream.allocate<char>(host.size());
  fill_pseudorandom(host);
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::minstd_rand(1));

  std::vector<gantry::Piece<char>> pieces;
  std::vector<const void*> sources;
  std::vector<void*> destinations;
  for (std::size_t index = 0; index < count; ++index) {
    pieces.push_back({host.view(2 * size * index, size), device.view(2 * size * order[index], size)});
    sources.push_back(pieces.back().from.data());
    destinations.push_back(pieces.back().to.data());
  }
  fixture.stream.copy(pieces).wait();
  std::vector<char> actual(size);
  for (const auto& [from, to] : pieces) {
    check_cuda(cudaMemcpy(actual.data(), to.data(), size, cudaMemcpyDefault));
    require(std::memcmp(actual.data(), from.data(), size) == 0,
            "a scatter piece's destination differs from its source");
  }

  const std::vector<std::size_t> sizes(count, size);
  cudaMemcpyAttributes attributes{};
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  std::size_t attribute_index = 0;
  return {compare_rounds(
      "us", 10, 51, [&] { return measure_duration_us([&] { fixture.stream.copy(pieces).wait(); }) / count; },
      [&] {
        return measure_duration_us([&] {
                 check_cuda(cudaMemcpyBatchAsync(destinations.data(), sources.data(), sizes.data(), count,
                                                 &attributes, &attribute_index, 1, fixture.baseline_stream));
                 check_cuda(cudaStreamSynchronize(fixture.baseline_stream));
               }) /
               count;
      })};
}

/// No size may be both 10% and 2 us slower than the baseline.
std::vector<Result> measure_size_sweep(BenchmarkFixture& fixture) {
  std::vector<char> pageable(4 * gibibyte + 16, 1);
  gantry::HostBuffer<char> pinned_buffer = fixture.gpu.allocate_pinned<char>(gibibyte + 16);
  gantry::Buffer<char> device = fixture.stream.allocate<char>(pageable.size());
  std::vector<Result> results;
  for (const bool is_pinned : {false, true}) {
    const ByteView host = is_pinned ? pinned_buffer.view() : gantry::borrow(pageable);
    for (const bool is_upload : {true, false}) {
      for (std::size_t size = 1; size < host.size();
           size *= size >= 16 << 10 && size < 4 << 20 && !is_pinned ? 2 : 4) {
        for (const std::size_t misalignment : {0, 1}) {
          const ByteView host_view = host.view(misalignment, size + 3 * misalignment);
          const ByteView device_view = device.view(5 * misalignment, host_view.size());
          if (size <= 64 << 20) verify_copy(fixture, host_view, device_view, is_upload);
          Result result = compare_copy(fixture, host_view, device_view, is_upload, "us", 1 / 1.1,
                                       size < gibibyte ? 5 : 1);
          result.name = std::string(is_pinned ? ".pinned" : "") + (is_upload ? ".up." : ".down.") +
                        gantry::format_bytes(size) + (misalignment == 0 ? "" : ".odd");
          result.meets_target |= result.gantry.median - result.baseline.median <= 2;
          results.push_back(std::move(result));
        }
      }
    }
  }
  return results;
}

}  // namespace

std::vector<Case> make_copy_cases() {
  return {{"copy.up", [](BenchmarkFixture& fixture) { return measure_pageable_copy(fixture, true, 5); }},
          {"copy.down", [](BenchmarkFixture& fixture) { return measure_pageable_copy(fixture, false, 3); }},
          {"copy.scatter", measure_scatter},
          {"copy.pinned", measure_pinned_copy},
          {"sweep", measure_size_sweep, false}};
}

}  // namespace bench
