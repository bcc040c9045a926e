#include "workload.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#include <sched.h>

#include <barrier>
#include <deque>
#include <format>
#include <future>

namespace bench {
namespace {

constexpr std::size_t copy_word_count = 512;

/// Restricts the calling thread, and the threads that it starts, to `core_count` CPUs, unless it is 0.
class ScopedCpuAffinity {
 public:
  explicit ScopedCpuAffinity(int core_count) {
    sched_getaffinity(0, sizeof original_, &original_);
    cpu_set_t restricted = original_;
    for (int cpu = CPU_SETSIZE - 1; core_count > 0 && CPU_COUNT(&restricted) > core_count; --cpu)
      CPU_CLR(cpu, &restricted);
    sched_setaffinity(0, sizeof restricted, &restricted);
  }
  ScopedCpuAffinity(const ScopedCpuAffinity&) = delete;
  ScopedCpuAffinity& operator=(const ScopedCpuAffinity&) = delete;
  ~ScopedCpuAffinity() { sched_setaffinity(0, sizeof original_, &original_); }

 private:
  cpu_set_t original_{};
};

/// A stream, and the memory that its work uses.
struct StreamState {
  StreamState(const gantry::Stream& target_stream, const Workload& workload)
      : stream(target_stream),
        block_count(workload.fills_device ? stream.device().multiprocessors() : 1),
        cell(stream.allocate<Word>(2)),
        source(stream.allocate<Word>(copy_word_count)),
        destination(stream.allocate<Word>(copy_word_count)),
        pinned(stream.device().allocate_pinned<Word>(copy_word_count)) {
    stream.fill(cell.view(1), 1000ULL * workload.kernel_us).wait();
  }

  gantry::Stream stream;
  unsigned block_count;
  gantry::Buffer<Word> cell;
  gantry::Buffer<Word> source;
  gantry::Buffer<Word> destination;
  gantry::HostBuffer<Word> pinned;
  cudaStream_t baseline_stream = nullptr;  ///< Set only for the baseline.
};

/// The topology of one implementation, Gantry or the baseline, with a `StreamState` for each stream.
struct WorkloadFixture {
  explicit WorkloadFixture(const Workload& workload)
      : topology(open_topology("slices: " + std::to_string(workload.slice_count) +
                               ", streams: " + std::to_string(workload.stream_count))) {
    for (const gantry::Device& gpu : topology.devices()) {
      for (const gantry::Stream& stream : gpu.streams()) stream_states.emplace_back(stream, workload);
    }
  }

  void verify() const {
    Word total = 0;
    for (const StreamState& state : stream_states) {
      Word sum = 0;
      state.stream.copy(state.cell.view(0, 1), gantry::borrow(&sum, 1)).wait();
      total += sum;
    }
    require(total == expected, "the device sum differs from the expected sum");
  }

  gantry::Topology topology;
  std::deque<StreamState> stream_states;
  std::atomic<Word> expected = 0;
};

/// One thread's share of a round: `submission_count` submissions, round-robin over its streams.
template <std::size_t bytes>
class Submitter {
 public:
  Submitter(const Workload& workload, WorkloadFixture& fixture, int thread, int submission_count)
      : workload_(workload), fixture_(fixture), submission_count_(submission_count) {
    for (std::size_t index = thread % fixture.stream_states.size(); index < fixture.stream_states.size();
         index += workload.thread_count)
      stream_states_.push_back(&fixture.stream_states[index]);
    check_cuda(cudaSetDevice(*get_stream_state(0).stream.device().gpu()));
    events_.resize(workload.wait_mode == WaitMode::callbacks ? 64 : 0);
    for (cudaEvent_t& event : events_) check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  }
  Submitter(const Submitter&) = delete;
  Submitter& operator=(const Submitter&) = delete;
  ~Submitter() {
    fixture_.expected += sum_;
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  void run_gantry() {
    if (workload_.wait_mode == WaitMode::coroutine) {
      return boost::asio::co_spawn(get_stream_state(0).stream.device().get_executor(), await_submissions(),
                                   boost::asio::use_future)
          .get();
    }
    std::atomic<int> handled_count = 0;
    for (int index = 0; index < submission_count_; ++index) {
      const gantry::Future done = submit(get_stream_state(index));
      if (workload_.wait_mode == WaitMode::blocking) done.wait();
      if (workload_.wait_mode == WaitMode::callbacks)
        done.async_wait([&handled_count](gantry::error_code) { ++handled_count; });
    }
    for (const StreamState* state : stream_states_) state->stream.done().wait();
    while (workload_.wait_mode == WaitMode::callbacks && handled_count < submission_count_)
      std::this_thread::yield();
  }

  void run_baseline() {
    for (int index = 0; index < submission_count_; ++index) {
      StreamState& state = get_stream_state(index);
      for (int kernel = 0; kernel < workload_.list_length; ++kernel) launch_baseline(state);
      if (workload_.wait_mode == WaitMode::blocking) check_cuda(cudaStreamSynchronize(state.baseline_stream));
      if (workload_.wait_mode == WaitMode::callbacks) poll_event(state, index);
      if (workload_.wait_mode == WaitMode::coroutine) await_host_function(state);
    }
    for (const StreamState* state : stream_states_) check_cuda(cudaStreamSynchronize(state->baseline_stream));
  }

 private:
  StreamState& get_stream_state(int submission) const {
    return *stream_states_[submission % stream_states_.size()];
  }

  const WorkloadArguments<bytes>& prepare_arguments(StreamState& state) {
    arguments_.cell = state.cell.data();
    ++launch_count_;
    if constexpr (bytes > sizeof(Word*)) {
      sum_ += *std::rbegin(arguments_.words) = launch_count_;
    } else {
      ++sum_;
    }
    return arguments_;
  }
  ExtraOp get_due_extra_op() const { return launch_count_ % 4 == 0 ? workload_.extra_op : ExtraOp::none; }
  unsigned get_block_size() const { return workload_.fills_device ? 256 : 32; }

  /// `target` is a stream or a command buffer.
  template <class Target>
  decltype(auto) launch(const Target& target, StreamState& state) {
    const auto kernel = [&]() -> decltype(auto) {
      return target.launch(WorkloadKernel<bytes>::get(), {state.block_count, get_block_size()},
                           gantry::touching(prepare_arguments(state), {writes(state.cell)}));
    };
    if ((launch_count_ + 1) % 4 != 0 || workload_.extra_op == ExtraOp::none) return kernel();
    kernel();
    if (get_due_extra_op() == ExtraOp::device_copy) return target.copy(state.source, state.destination);
    if (get_due_extra_op() == ExtraOp::upload) return target.copy(state.pinned, state.destination);
    return target.native({writes(state.destination)}, [&state](gantry::Native& native_context) {
      return cudaMemsetAsync(state.destination.data(), 0, copy_word_count, native_context.stream);
    });
  }

  gantry::Future submit(StreamState& state) {
    if (workload_.list_length == 1) return launch(state.stream, state);
    list_.clear();
    for (int kernel = 0; kernel < workload_.list_length; ++kernel) launch(list_, state);
    return state.stream.submit(list_);
  }

  boost::asio::awaitable<void> await_submissions() {
    for (int index = 0; index < submission_count_; ++index)
      co_await submit(get_stream_state(index)).async_wait(boost::asio::use_awaitable);
  }

  void launch_baseline(StreamState& state) {
    WorkloadKernel<bytes>::launch_baseline(state.baseline_stream, state.block_count, get_block_size(),
                                           prepare_arguments(state));
    const ExtraOp extra = get_due_extra_op();
    if (extra == ExtraOp::native) {
      check_cuda(cudaMemsetAsync(state.destination.data(), 0, copy_word_count, state.baseline_stream));
    } else if (extra != ExtraOp::none) {
      check_cuda(cudaMemcpyAsync(state.destination.data(),
                                 extra == ExtraOp::upload ? state.pinned.data() : state.source.data(),
                                 copy_word_count * sizeof(Word), cudaMemcpyDefault, state.baseline_stream));
    }
  }

  /// Records an event from a ring buffer after each submission, and polls it before reusing it.
  void poll_event(const StreamState& state, std::size_t submission) {
    const std::size_t ring_size = events_.size();
    cudaEvent_t event = events_[submission % ring_size];
    while (submission >= ring_size && cudaEventQuery(event) == cudaErrorNotReady) {
    }
    check_cuda(cudaEventRecord(event, state.baseline_stream));
  }

  static void await_host_function(const StreamState& state) {
    std::atomic<bool> called = false;
    check_cuda(cudaLaunchHostFunc(
        state.baseline_stream, [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; }, &called));
    while (!called) std::this_thread::yield();
  }

  const Workload& workload_;
  WorkloadFixture& fixture_;
  int submission_count_;
  std::vector<StreamState*> stream_states_;
  WorkloadArguments<bytes> arguments_{};
  Word launch_count_ = 0;
  Word sum_ = 0;
  gantry::CommandBuffer list_;
  std::vector<cudaEvent_t> events_;
};

template <std::size_t bytes>
Result measure_with_argument_size(const Workload& workload, int round_count) {
  const ScopedCpuAffinity affinity(workload.core_count);
  WorkloadFixture gantry_fixture(workload);
  WorkloadFixture baseline_fixture(workload);
  for (StreamState& state : baseline_fixture.stream_states)
    state.baseline_stream = state.stream.cuda_stream();

  // A round of the baseline takes from 2 to 40 ms, and gives each stream some work.
  const bool waits_per_submission =
      workload.wait_mode == WaitMode::blocking || workload.wait_mode == WaitMode::coroutine;
  const int total_stream_count = static_cast<int>(gantry_fixture.stream_states.size());
  const int total_kernel_count =
      25'000 * (waits_per_submission || workload.kernel_us < 10 ? 1 : std::min(total_stream_count, 4)) /
      (workload.kernel_us + (waits_per_submission ? 12 : 3));
  const int submission_count = std::max({2, total_stream_count / workload.thread_count,
                                         total_kernel_count / workload.list_length / workload.thread_count});

  const auto run_round = [&](WorkloadFixture& fixture, void (Submitter<bytes>::*submit)()) {
    // Lets Gantry's threads stop spinning.
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    double start = 0;
    std::barrier ready(workload.thread_count, [&start]() noexcept { start = get_time_us(); });
    std::vector<std::future<double>> end_times(workload.thread_count);
    for (int thread = 0; thread < workload.thread_count; ++thread) {
      end_times[thread] = std::async(std::launch::async, [&, thread] {
        Submitter<bytes> submitter(workload, fixture, thread, submission_count);
        ready.arrive_and_wait();
        (submitter.*submit)();
        return get_time_us();
      });
    }
    double end = 0;
    for (std::future<double>& end_time : end_times) end = std::max(end, end_time.get());
    return (end - start) / (submission_count * workload.list_length * workload.thread_count);
  };
  Result result = compare_rounds(
      "us", 0.95, round_count, [&] { return run_round(gantry_fixture, &Submitter<bytes>::run_gantry); },
      [&] { return run_round(baseline_fixture, &Submitter<bytes>::run_baseline); });
  result.remark = std::format("warm-up {:.2f}x", result.warmup_ratio);
  gantry_fixture.verify();
  baseline_fixture.verify();
  return result;
}

}  // namespace

std::string format_workload_name(const Workload& workload) {
  constexpr std::array wait_mode_suffixes{"", ".callbacks", ".blocking", ".coroutine"};
  constexpr std::array extra_op_suffixes{"", ".copies", ".uploads", ".natives"};
  std::string name = wait_mode_suffixes.at(static_cast<std::size_t>(workload.wait_mode));
  for (const auto& [field, label] : {std::pair{&Workload::thread_count, "threads"},
                                     {&Workload::stream_count, "streams"},
                                     {&Workload::slice_count, "slices"},
                                     {&Workload::kernel_us, "us"},
                                     {&Workload::argument_bytes, "bytes"},
                                     {&Workload::list_length, "list"},
                                     {&Workload::core_count, "cores"}}) {
    if (workload.*field != Workload{}.*field)
      name += std::string(".") + label + std::to_string(workload.*field);
  }
  name += workload.fills_device ? ".fills" : "";
  name += extra_op_suffixes.at(static_cast<std::size_t>(workload.extra_op));
  return name.empty() ? ".base" : name;
}

Result measure_workload(const Workload& workload, int round_count) {
  switch (workload.argument_bytes) {
    case 8:
      return measure_with_argument_size<8>(workload, round_count);
    case 16:
      return measure_with_argument_size<16>(workload, round_count);
    case 256:
      return measure_with_argument_size<256>(workload, round_count);
    case 4096:
      return measure_with_argument_size<4096>(workload, round_count);
    default:
      throw std::invalid_argument(
          std::format("argument_bytes {} is not 8, 16, 256 or 4096", workload.argument_bytes));
  }
}

}  // namespace bench
