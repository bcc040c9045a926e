#pragma once

#include "sync/timeline.hpp"

#include <boost/container/flat_map.hpp>

#include <optional>
#include <span>
#include <utility>

namespace gantry::detail {

/// For each stream, the last submission that is known to have completed.
class VectorClock {
 public:
  bool covers(std::size_t stream, std::uint64_t value) const;
  /// Each returns whether the clock advanced.
  bool merge(std::size_t stream, std::uint64_t value);
  bool merge(const VectorClock& other);

 private:
  boost::container::flat_map<std::size_t, std::uint64_t> completed_values_;
};

/// The work that is ordered before a point.
struct HappensBefore {
  VectorClock clock;
  bool has_failed = false;   ///< The point fails, so work that waits for it does not run.
  bool is_external = false;  ///< It follows external work, which may have waited for anything.

  void merge(const HappensBefore& other);
};

/// The happens-before relation that the application has declared, independent of this run's timing. Where the
/// order is unknown it assumes one, to avoid false positives. Not thread-safe.
class Ordering {
  struct TimelineMetadata;

 public:
  /// A point that does not keep its timeline alive, since destroying a timeline must fail its waiters.
  struct PointRef {
    std::shared_ptr<TimelineMetadata> metadata;  ///< Null for an external timeline.
    std::uint64_t value = 0;

    auto operator<=>(const PointRef&) const = default;
  };

  explicit Ordering(const std::vector<std::shared_ptr<TimelineState>>& streams);

  PointRef make_point_ref(const Point& point) const;
  void add_timeline(TimelineState& timeline) const;
  void add_join(TimelineState& timeline, std::span<const Point> inputs) const;
  /// Makes `take_assumed_waits` return the predecessors of `point` as soon as they are known.
  void add_assumed_wait(const Point& point) const;
  VectorClock take_assumed_waits();
  void add_signal(const PointRef& point_ref, const HappensBefore& predecessors);
  /// Orders the next submission of `stream` after `predecessors`, whose clock must include that of
  /// `get_stream_predecessors(stream)`.
  void add_submission(std::size_t stream, std::uint64_t value, const HappensBefore& predecessors);
  /// Processes the timelines that have failed or been destroyed since the last call.
  void add_failures();

  HappensBefore get_stream_predecessors(std::size_t stream) const;
  VectorClock get_global_clock() const;
  /// Empty while `point_ref` depends on a signal that has not been added.
  std::optional<HappensBefore> find_predecessors(const PointRef& point_ref) const;
  /// Appends the inputs of a join that had not been added at its creation. `find_predecessors(point_ref)`
  /// must be empty.
  static void append_inputs(const PointRef& point_ref, std::vector<PointRef>& inputs_out);
  static std::optional<std::size_t> get_stream_index(const PointRef& point_ref);

 private:
  struct TimelineMetadata {
    explicit TimelineMetadata(std::shared_ptr<const int> ordering_id) : owner_id(std::move(ordering_id)) {}
    /// Releases a long chain of joins without recursion.
    ~TimelineMetadata();

    std::shared_ptr<const int> owner_id;
    std::optional<std::size_t> stream;
    std::uint64_t last_added_value = 0;
    /// For a stream, the predecessors of its submissions from each value on. Otherwise, those of each signal.
    std::map<std::uint64_t, HappensBefore> predecessors_by_value;
    bool has_failed = false;
    /// The joins that wait for each value that has not been added.
    std::multimap<std::uint64_t, std::shared_ptr<TimelineMetadata>> joins;

    // For a join, until all of its inputs have been added.
    std::vector<std::pair<std::weak_ptr<TimelineMetadata>, std::uint64_t>> inputs;
    std::size_t pending_input_count = 0;
    HappensBefore input_predecessors;
    /// If set, `input_predecessors` is merged into it once all inputs are added.
    std::shared_ptr<HappensBefore> output;
  };
  /// Filled by whichever thread fails a timeline.
  struct FailedTimelines {
    SpinLock lock;  ///< Guards `timelines`.
    std::vector<std::shared_ptr<TimelineMetadata>> timelines;
  };

  static std::optional<HappensBefore> find_declared_predecessors(const PointRef& point_ref);
  static void record_predecessors(TimelineMetadata& metadata, std::uint64_t value,
                                  const HappensBefore& predecessors);
  void add_inputs(const std::shared_ptr<TimelineMetadata>& join, std::span<const Point> inputs) const;
  static void finish_join(TimelineMetadata& join);
  static void notify_joins(const std::shared_ptr<TimelineMetadata>& metadata);

  std::shared_ptr<const int> identity_ = std::make_shared<const int>();
  std::vector<std::shared_ptr<TimelineMetadata>> streams_;
  std::shared_ptr<HappensBefore> assumed_waits_ = std::make_shared<HappensBefore>();
  std::shared_ptr<FailedTimelines> failures_ = std::make_shared<FailedTimelines>();
};

using PointRef = Ordering::PointRef;

}  // namespace gantry::detail
