#pragma once

#include "layers/ordering.hpp"

#include <gantry/detail/command.hpp>

#include <deque>

namespace gantry::detail {

/// One command's access.
struct AccessRecord {
  Access access;
  std::size_t stream;
  std::uint64_t value;
  const char* kind;
  std::source_location location;
};

/// The accesses to one allocation that later accesses may race with.
using AccessHistory = std::deque<AccessRecord>;

/// A submission. It is validated once everything that it waits for has been submitted or signaled.
struct BacklogEntry {
  std::size_t stream;
  std::uint64_t value;
  std::string title;
  VectorClock host_clock;
  bool recovers;
  std::vector<PointRef> waits;
  std::vector<PointRef> signals;
  std::vector<PointRef> allocations;  ///< The latest allocation on each other stream whose memory it uses.
  std::vector<std::pair<std::shared_ptr<AccessHistory>, AccessRecord>> accesses;
  std::size_t resolved_wait_count = 0;  ///< How many leading `waits` have been submitted or signaled.
};

/// The entries that cannot be validated yet, and the detection of wait cycles among them. Not thread-safe.
class Backlog {
 public:
  /// `waiter` precedes the entry that would close the cycle, and waits for one of its signals.
  struct Cycle {
    const BacklogEntry& waiter;
    bool is_via_allocation;
  };
  /// By stream; none is empty.
  using Queues = std::map<std::size_t, std::deque<BacklogEntry>>;

  explicit Backlog(const Ordering& ordering) : ordering_(ordering) {}

  Queues& get_queues() { return queues_; }
  /// The cycle that adding `newest` would close. If there is none, the caller must `add` it next.
  std::optional<Cycle> find_cycle(const BacklogEntry& newest);
  void add(BacklogEntry entry);
  void pop_entry(std::size_t stream);
  void clear();

 private:
  /// An entry, which implies all earlier entries of its stream.
  struct StreamPosition {
    std::size_t stream;
    std::uint64_t value;
    bool is_via_allocation = false;
  };
  /// A traversal of the predecessors of a stream's latest entry. They also precede its next entry, so the
  /// traversal resumes incrementally, and visits each entry once.
  struct Search {
    std::uint64_t start_value;
    VectorClock visited;
    std::vector<StreamPosition> worklist;
    std::map<PointRef, StreamPosition> waiters;  ///< The first waiter of each point that had no signaler.
  };

  std::optional<StreamPosition> find_signaler(const PointRef& point_ref) const;
  std::optional<StreamPosition> find_waiter(const BacklogEntry& newest);
  void visit(const BacklogEntry& entry, bool is_via_allocation, Search& search) const;

  const Ordering& ordering_;
  Queues queues_;
  /// The first entry that signals exactly that value, since the host may signal a lower one. Empty if several
  /// streams signal it.
  std::map<PointRef, std::optional<StreamPosition>> signalers_;
  std::map<std::size_t, Search> searches_;
};

}  // namespace gantry::detail
