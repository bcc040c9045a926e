#pragma once

#include <gantry/gantry.hpp>

#include <catch2/catch_test_macros.hpp>

#include <random>

using namespace gantry;
using namespace std::chrono_literals;
using Floats = std::vector<float>;

/// Opens the first GPU as group `main` with `settings`. Skips the test if there is no GPU.
Topology open_gpu(const std::string& settings);

/// Runs work on the stream, and returns its maximum absolute error against a host reference.
using Workload = std::function<double(const Stream&, std::mt19937&)>;
/// Runs `workload` concurrently from two threads per stream, on the whole GPU and then on slices. Checks each
/// error against `tolerance`, and that a slice's kernels run only in that slice.
void check_on_gpu_and_slices(const Workload& workload, double tolerance = 0);

/// Runs the hidden test `test_name` in a subprocess, because its GPU fault is sticky.
void check_in_subprocess(const std::string& test_name);

/// Small integers, whose sums and products are exact at any precision that a library may choose.
Floats make_small_integers(std::size_t count, std::mt19937& random);
/// Multiplies square column-major matrices.
Floats multiply_on_host(const Floats& left, const Floats& right, int size);
/// Returns infinity if either input has a NaN.
double compute_max_error(const Floats& actual, const Floats& expected);

template <class T>
Buffer<T> upload(const Stream& stream, std::vector<T> values) {
  Buffer<T> buffer = stream.allocate<T>(values.size());
  stream.copy(std::move(values), buffer);
  return buffer;
}

template <Memory M>
auto download(const Stream& stream, const M& memory) {
  std::vector<detail::ElementOf<M>> values(memory.size());
  stream.copy(memory, borrow(values)).wait_for(120s);
  return values;
}

/// Throws unless a library's status is 0.
void check_status(long status, std::source_location location = std::source_location::current());

/// Owns one of a library's descriptors.
template <class Raw, class Status, class Target>
auto make_descriptor_owner(Raw raw, Status (*destroy)(Target)) {
  return std::unique_ptr<std::remove_pointer_t<Raw>, decltype(destroy)>(raw, destroy);
}
