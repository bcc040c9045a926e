#pragma once

#include "kernels.hpp"
#include "tests/test_helpers.hpp"

#include <gantry/gantry.hpp>

#include <catch2/catch_test_macros.hpp>

#include <atomic>
#include <future>
#include <thread>

// The suite runs in simulation or, with GANTRY_TEST_BACKEND=cuda, on the first GPU. There, the devices are
// slices: green contexts, each with a share of the SMs.
using namespace gantry;
using namespace std::chrono_literals;
using kernels::Word;

bool is_gpu_backend();
/// Each skips the test with `reason` unless it runs on that backend.
void require_gpu(const char* reason);
void require_simulation(const char* reason);

/// Opens a group `main` of `device_count` devices. Both settings strings are YAML.
Topology open_node(int device_count = 1, const std::string& group_settings = "",
                   const std::string& top_level_settings = "", const OpenOptions& options = {});
Simulation make_simulation(const std::string& machine = "8xh100-nvswitch");
Topology open_topology(const Simulation& simulation, const std::string& config,
                       const OpenOptions& options = {});

/// Blocks a stream with a running kernel until `open` or destruction.
class Gate {
 public:
  explicit Gate(const Device& device) : flag_(device.allocate_pinned<int>(1)) {}
  explicit Gate(const Stream& stream) : Gate(stream.device()) { block(stream); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  Future block(const Stream& stream, const Shape& shape = {1, 1}) const {
    return stream.launch(kernels::wait_for_flag(), shape, flag_);
  }
  void open() { std::atomic_ref(*flag_.data()) = 1; }

 private:
  HostBuffer<int> flag_;
};

template <class T>
std::vector<std::remove_const_t<T>> download(const Stream& stream, const View<T>& view) {
  std::vector<std::remove_const_t<T>> values(view.size());
  stream.copy(view, borrow(values)).wait();
  return values;
}

template <class T>
std::vector<T> download(const Stream& stream, const Buffer<T>& buffer) {
  return download(stream, buffer.view());
}
