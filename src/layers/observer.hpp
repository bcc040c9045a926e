#pragma once

#include "command/description.hpp"
#include "sync/timeline.hpp"

#include <gantry/detail/command.hpp>

#include <span>

namespace gantry::detail {

struct Submission {
  std::size_t stream = 0;  ///< The index among all of the topology's streams.
  std::uint64_t value = 0;
  std::span<const Command> commands;
  std::span<const Point> waits;
  std::span<const Point> signals;
  std::string_view label;
  bool recovers = false;
};

/// The submission's label, or else a summary of its commands.
std::string get_title(const Submission& submission);

/// The callbacks of a layer, called from any thread. A topology without layers has no observer, and no
/// overhead.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Called before the submission is queued, in each stream's order. An exception rejects the submission.
  virtual void on_submit(const Submission& /*submission*/) {}
  /// All submissions of `stream` up to `value` have started, or have completed.
  virtual void on_started(std::size_t /*stream*/, std::uint64_t /*value*/) {}
  virtual void on_completed(std::size_t /*stream*/, std::uint64_t /*value*/) {}
  /// Whether it must be notified of completions without delay.
  virtual bool needs_timestamps() const { return false; }

  /// A new timeline, which the host or a submission will signal.
  virtual void on_timeline_created(TimelineState& /*timeline*/) {}
  /// `result` is the only point of a new timeline, and is reached when all `inputs` are.
  virtual void on_join(const Point& /*result*/, std::span<const Point> /*inputs*/) {}
  virtual void on_host_signal(const Point& /*point*/) {}
  /// The application has observed that `point` is reached.
  virtual void on_host_sync(const Point& /*point*/) {}
  /// `input` belongs to another topology's join, whose waits are not reported to this observer.
  virtual void on_external_join(const Point& /*input*/) {}
  /// The submissions of `stream` up to `value` are flushed, so external CUDA calls may wait for them.
  virtual void on_flush(std::size_t /*stream*/, std::uint64_t /*value*/) {}
  /// Called before `on_submit`, with no lock held.
  virtual void prepare_submission() {}
  /// An exception rejects the access.
  virtual void on_host_access(const Access& /*access*/) {}

  /// No more work will run.
  virtual void close() {}
};

using StreamTimelines = std::vector<std::shared_ptr<TimelineState>>;
using ErrorSink = std::function<void(std::exception_ptr)>;

/// Detects data races and wait cycles. Errors that it cannot throw from the causing call go to `error_sink`.
std::unique_ptr<Observer> make_validator(const StreamTimelines& streams, ErrorSink error_sink);
/// Writes a trace in Chrome's JSON format, which Perfetto opens. Throws if the file cannot be created.
std::unique_ptr<Observer> make_tracer(const StreamTimelines& streams, const std::string& path,
                                      ErrorSink error_sink);
/// Shows submissions as NVTX ranges. Null unless a profiler is attached.
std::unique_ptr<Observer> make_profiler_ranges(const StreamTimelines& streams);
/// An observer that notifies each of `layers` in order. Null if there are none.
std::shared_ptr<Observer> combine_layers(std::vector<std::unique_ptr<Observer>> layers);

}  // namespace gantry::detail
