// Active tests of an open device, built on the public API.
#include "diagnostics/prober.hpp"
#include "runtime/state.hpp"

#include <gantry/probes.hpp>
#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry {
namespace {

/// The size of a test buffer in `pool`, up to `max_bytes`.
std::uint64_t select_sample_bytes(const Device& device, const Pool& pool, std::uint64_t max_bytes) {
  constexpr std::uint64_t simulated_bytes = 8 << 10;  // Simulation is slow, and needs no more.
  const bool on_host = device.state()->endpoint->get_device()->get_properties().is_host_backed;
  const std::uint64_t bytes = detail::Prober::fit_buffer_size(pool, on_host ? simulated_bytes : max_bytes);
  if (bytes >= detail::min_probe_bytes) return bytes;
  throw Error(errc::out_of_memory, std::format("pool {} of {} has too little free memory for a test",
                                               quote(pool.stats().name), device.name()));
}

}  // namespace

void Stream::self_test(Duration timeout) const {
  constexpr std::size_t word_count = 32;
  const std::uint64_t value = std::hash<std::string>{}(name()) ^ state_->queue->get_submitted_count();
  Buffer<std::uint64_t> buffer = allocate<std::uint64_t>(word_count, {.tag = "self test"});
  fill(buffer.view(1), value);
  // Shared with the copy, which may outlive a wait that times out.
  const auto host_words = std::make_shared<std::array<std::uint64_t, word_count>>();
  detail::wait_for_probe(add({detail::CopyCommand{host_words},
                              {reads(buffer), writes(borrow(*host_words))},
                              std::source_location::current()}),
                         timeout);
  if ((*host_words)[0] != 0 || std::ranges::count(*host_words, value) != word_count - 1) {
    throw Error(errc::driver, std::format("a kernel on {} produced an incorrect result", name()));
  }
}

void test_memory(const Device& device, std::string_view pool) {
  const detail::Prober prober(device);
  constexpr std::uint64_t max_bytes = 1 << 30;  // Far larger than the L2 cache.
  const auto words = prober.allocate(select_sample_bytes(device, device.pool(pool), max_bytes), pool);
  const std::uint64_t first_key = std::hash<std::string>{}(device.name());
  for (const std::uint64_t key : {first_key, ~first_key}) {
    prober.write_pattern(words, key);
    if (const void* address = prober.find_mismatch(words, key)) {
      throw Error(errc::driver, std::format("the word at {} in pool {} differs from the value written",
                                            address, quote(device.pool(pool).stats().name)));
    }
  }
}

void test_arithmetic(const Device& device) {
  static const auto expected = [] {
    std::array<std::uint64_t, kernels::distinct_results> results{};
    for (std::size_t input = 0; input < results.size(); ++input)
      results[input] = kernels::compute_result(input);
    return results;
  }();
  // One thread for each word: more threads than an SM can run concurrently.
  constexpr std::uint64_t words_per_multiprocessor = 4096;
  const std::uint64_t max_bytes = sizeof(std::uint64_t) * words_per_multiprocessor * device.multiprocessors();
  const detail::Prober prober(device);
  const auto words = prober.allocate(select_sample_bytes(device, device.pool(), max_bytes));
  device.stream().fill(words, 0);
  const std::vector<std::uint64_t> results = prober.run_arithmetic(words);
  std::size_t mismatch_count = 0;
  for (std::size_t index = 0; index < results.size(); ++index)
    mismatch_count += results[index] != expected[index % expected.size()];
  if (mismatch_count > 0) {
    throw Error(errc::driver,
                std::format("a known computation produced an incorrect result in {} of {} threads",
                            mismatch_count, results.size()));
  }
}

GpuReading read_gpu(const Device& device) {
  return device.gpu() ? device.state()->topology.get_backend()->read_gpu(*device.gpu()) : GpuReading{};
}

GpuReading read_gpu_under_load(const Device& device) {
  if (!device.gpu()) return {};
  const detail::TopologyState& topology = device.state()->topology;
  const PhysicalDevice& gpu = topology.plan.machine.gpus[*device.gpu()];
  const detail::Prober prober(device);
  // Together, the queued copies keep the link busy during a reading.
  constexpr std::uint64_t max_bytes = 128 << 20;
  constexpr int queued_copy_count = 4;
  const std::uint64_t bytes = select_sample_bytes(device, device.pinned_pool(),
                                                  select_sample_bytes(device, device.pool(), max_bytes));
  const auto source = prober.allocate_pinned(bytes);
  const auto target = prober.allocate(bytes);
  const Stream stream = device.stream();

  read_gpu(device);  // The first reading is slow, and would outlast the copies.
  // The link needs time under load to train to full speed, so time in suspension does not count.
  const std::chrono::milliseconds max_load_time(topology.simulated ? 0 : 500);
  detail::RunningTimer timer;
  GpuReading reading;
  const auto is_below_maximum = [](std::optional<int> current, std::optional<int> maximum) {
    return current && current < maximum;
  };
  do {
    const Future first_copy = stream.copy(source, target);
    for (int copy = 0; copy < queued_copy_count; ++copy) stream.copy(source, target);
    detail::wait_for_probe(first_copy, detail::probe_timeout, timer);
    reading = read_gpu(device);
    detail::wait_for_probe(stream.done(), detail::probe_timeout, timer);
  } while ((is_below_maximum(reading.pcie_gen, gpu.pcie_gen) ||
            is_below_maximum(reading.pcie_width, gpu.pcie_width)) &&
           timer.update() < max_load_time);
  return reading;
}

}  // namespace gantry
