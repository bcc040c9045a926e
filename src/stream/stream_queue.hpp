#pragma once

#include "stream/dispatcher.hpp"

namespace gantry::detail {

/// A stream's work from submission, through the driver, to completion. It is the timeline whose values are
/// the submissions. It has no lock of its own. The state of submitters, waiters and the dispatcher is on
/// separate cache lines.
class StreamQueue final : public TimelineState, public ProgressThread::Client {
 public:
  struct Setup {
    std::shared_ptr<ExecutorBase> executor;
    std::shared_ptr<hal::Device> device;
    std::shared_ptr<ProgressThread> progress;
    std::shared_ptr<Workers> workers;
    std::shared_ptr<GpuState> gpu;
  };

  /// `index` is among the topology's streams.
  StreamQueue(const Setup& setup, std::string name, Priority priority, std::size_t index);
  /// Before the first submission.
  void set_observer(std::shared_ptr<Observer> observer);

  std::uint64_t get_submitted_count() const { return core_.submissions.get_submission_count(); }
  bool is_full() const {
    return core_.get_pending_op_count() >= tuning.dispatch.max_pending_ops && !core_.is_terminated;
  }
  /// Reached when the stream is at most half full.
  Point get_low_watermark() { return at(core_.submissions.get_low_watermark()); }
  /// Reached when the driver has `submission`.
  Point get_dispatch_point(std::uint64_t submission) const { return core_.dispatched->at(submission); }
  const std::shared_ptr<TimelineState>& get_device_loss() const { return core_.gpu->device_loss; }

  /// Moves `ops` in as the next submission. One thread at a time; call `start_dispatch` afterward.
  void push(Ops& ops);
  /// Ensures that `submission` will be dispatched. On a raw stream it is on return, unless it
  /// `needs_submitter`.
  void start_dispatch(std::uint64_t submission, bool needs_submitter);
  /// Dispatches up to `submission` on this thread, if that is faster than leaving it to the progress thread.
  void dispatch_until(std::uint64_t submission);
  /// Whether the host has yet to do its part of a dispatched copy.
  bool has_host_finalizers() const { return core_.tracker.has_host_finalizers(); }
  void request_event(std::uint64_t submission);
  /// An event directly after a dispatched submission, or null if none can be recorded there.
  std::shared_ptr<const hal::Event> get_event_after(std::uint64_t submission) {
    return dispatcher_.get_event_after(submission);
  }
  void stop_batching() { core_.is_raw = true; }
  /// Whether the application has its `cudaStream_t`.
  bool is_raw() const { return core_.is_raw; }
  /// While a callable runs: sets the thread that runs it, which cannot wait for its submission.
  std::thread::id exchange_calling_thread(std::thread::id thread) {
    return dispatcher_.exchange_calling_thread(thread);
  }
  /// Valid until `release`.
  hal::Stream& get_hal_stream() const { return *core_.stream; }

  /// The steps of shutdown. First, undispatched work fails.
  void cancel();
  /// Then, if dispatched work does not complete in time, its futures fail too.
  void fail_pending(const FailurePtr& cause, DeferredReleases& releases) {
    dispatcher_.fail_pending(cause, releases);
  }
  /// Whether none of its work is running.
  bool is_idle() { return dispatcher_.is_idle(); }
  /// Once it is idle and the device's threads have stopped.
  void release() { dispatcher_.release(); }

  /// The queue of `point`, if that is pending on another stream of the GPU of `core`.
  static StreamQueue* find_same_gpu_queue(const StreamCore& core, const Point& point);
  /// These three are for the GPU's other streams.
  StreamCore& get_core() { return core_; }
  CompletionPoller& get_poller() { return poller_; }
  Dispatcher& get_dispatcher() { return dispatcher_; }

  void make_progress(std::uint64_t submission) override;
  void refresh() override;
  bool is_polled() const override { return core_.is_polled; }
  WaitReason get_wait_reason(std::uint64_t submission, std::size_t& cursor) const override;
  std::string describe_wait(std::uint64_t submission, const WaitReason& reason) const override;
  bool has_fixed_inputs() const override { return false; }
  PollUrgency run_once(Instant now, bool& has_progressed) override;
  bool poll_awaited() override;

 private:
  void on_waiter_added(std::uint64_t submission, bool is_first) override;
  void wait_for_callbacks() override { core_.tracker.wait_for_retiring_thread(); }
  void fail_dispatched();

  StreamCore core_;
  CompletionPoller poller_{core_};
  Dispatcher dispatcher_{core_, poller_};
};

/// Retires all work of a lost GPU that is known to have completed. Its events now report only the fault, but
/// a marker of one stream also confirms the submissions that it waited for, and those confirm theirs.
void retire_completed_work(const GpuState& gpu, DeferredReleases& releases);

}  // namespace gantry::detail
