#include "hal/host/stream.hpp"

#include <atomic>
#include <deque>
#include <future>
#include <thread>

namespace gantry::hal::host {
namespace {

[[noreturn]] void throw_no_cuda_stream() {
  throw Error(errc::unsupported, "a simulated or cpu device has no CUDA streams");
}

struct HostEvent final : Event {
  void record(CudaStream) override { throw_no_cuda_stream(); }
  void block_stream(CudaStream) const override { throw_no_cuda_stream(); }
  bool is_complete() const override { throw_no_cuda_stream(); }

  std::shared_future<void> last_record;
};

struct HostGraph final : ExecutableGraph {
  bool update_node(std::size_t index, const Launch& launch) override {
    launches[index].first = launch;
    return true;
  }

  std::vector<std::pair<Launch, bool>> launches;  ///< Each launch, and whether a marker follows it.
};

class HostStream final : public Stream {
 public:
  HostStream(std::shared_ptr<SimulatedNode> node, int gpu, Priority priority,
             std::function<void()> on_progress)
      : node_(std::move(node)), gpu_(gpu), priority_(priority), on_progress_(std::move(on_progress)) {
    node_->add_loss_callback(gpu_, on_progress_);
  }

  ~HostStream() override {
    node_->remove_loss_callback(gpu_, on_progress_);
    if (!thread_.joinable()) return;
    push(nullptr);
    thread_.join();
  }

  void launch(const Launch& launch) override {
    enqueue_work([launch, run = static_cast<const HostFunction*>(launch.function)->run] {
      run(launch.shape, launch.arguments.data());
    });
  }

  void copy(const Copy& copy) override {
    enqueue_work([this, copy] { node_->transfer(gpu_, copy, CopyMethod::engine); });
  }

  void call_native(const std::function<void(Native&)>&) override { throw_no_cuda_stream(); }

  void insert_marker() override {
    enqueue_work([this] {
      ++completed_;
      on_progress_();
    });
  }

  std::unique_ptr<ExecutableGraph> instantiate_graph(std::span<const GraphNode> nodes) override {
    auto graph = std::make_unique<HostGraph>();
    for (const GraphNode& node : nodes) graph->launches.emplace_back(*node.launch, node.has_marker);
    return graph;
  }

  void launch_graph(ExecutableGraph& graph) override {
    for (const auto& [node_launch, has_marker] : static_cast<HostGraph&>(graph).launches) {
      launch(node_launch);
      if (has_marker) insert_marker();
    }
  }

  // Events complete even on a lost GPU, so that no stream waits for one indefinitely.
  void record(Event& event) override {
    auto promise = std::make_shared<std::promise<void>>();
    static_cast<HostEvent&>(event).last_record = promise->get_future().share();
    push([promise] { promise->set_value(); });
  }

  void wait(const Event& event) override {
    push([recorded = static_cast<const HostEvent&>(event).last_record] { recorded.wait(); });
  }

  std::uint64_t get_completed_count() const override { return completed_; }
  void check_health() const override { node_->check(gpu_); }
  Priority get_priority() const override { return priority_; }
  CudaStream get_cuda_stream() const override { throw_no_cuda_stream(); }

 private:
  void enqueue_work(std::function<void()> work) {
    push([this, inner = std::move(work)] { node_->execute(gpu_, inner); });
  }

  /// An empty `task` stops the thread.
  void push(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (!thread_.joinable()) thread_ = std::thread([this] { run_tasks(); });
    tasks_.push_back(std::move(task));
    task_available_.notify_one();
  }

  void run_tasks() {
    for (std::deque<std::function<void()>> ready_tasks;; ready_tasks.clear()) {
      {
        std::unique_lock lock(mutex_);
        task_available_.wait(lock, [this] { return !tasks_.empty(); });
        ready_tasks.swap(tasks_);
      }
      for (const auto& task : ready_tasks) {
        if (!task) return;
        task();
      }
    }
  }

  std::shared_ptr<SimulatedNode> node_;
  int gpu_;
  Priority priority_;
  std::function<void()> on_progress_;
  std::atomic<std::uint64_t> completed_ = 0;
  std::mutex mutex_;
  std::condition_variable task_available_;
  std::deque<std::function<void()>> tasks_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Stream> make_stream(std::shared_ptr<SimulatedNode> node, int gpu, Priority priority,
                                    std::function<void()> on_progress) {
  return std::make_unique<HostStream>(std::move(node), gpu, priority, std::move(on_progress));
}

std::unique_ptr<Event> make_event() { return std::make_unique<HostEvent>(); }

}  // namespace gantry::hal::host
