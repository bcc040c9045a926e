#include "sync/dependency_graph.hpp"

#include <ranges>
#include <utility>

namespace gantry::detail {
namespace {

/// A depth-first search that returns after each step, so that its callers decide when to stop.
class DependencySearch {
 public:
  enum class Event { none, leaf, stall };

  DependencySearch(const Point& root, PointVisitor visit, bool uses_hints)
      : visit_(std::move(visit)), uses_hints_(uses_hints) {
    enter_point(root);
  }

  bool is_finished() const { return current_.path.empty(); }
  /// The path to the point of the latest event.
  const Stall& get_current() const { return current_; }

  Event advance() {
    current_.cycle_start.reset();
    auto& [point, reason] = current_.path.back();
    Frame& frame = frames_.back();
    if (frame.is_exhausted) {
      frame.vertex->path_index.reset();
      frames_.pop_back();
      current_.path.pop_back();
      return Event::none;
    }
    reason =
        std::exchange(frame.tries_hint, false) ? WaitReason{point.timeline->get_stall_hint()} : WaitReason{};
    if (!reason.input.timeline) reason = point.timeline->get_wait_reason(point.value, frame.cursor);
    if (reason.input.timeline) return enter_point(reason.input);
    frame.is_exhausted = true;
    return reason.is_stalled ? Event::stall : Event::leaf;
  }

 private:
  struct Vertex {
    std::shared_ptr<TimelineState> timeline;  ///< Prevents reuse of the address in its key.
    std::optional<std::size_t> path_index;    ///< Set while it is on the current path.
  };
  struct Frame {
    Vertex* vertex;
    bool tries_hint;
    bool is_exhausted = false;
    std::size_t cursor = 0;
  };

  Event enter_point(Point point) {
    if (is_reached(point)) return Event::none;
    const auto [entry, is_new] =
        vertices_.try_emplace({point.timeline.get(), point.value}, Vertex{point.timeline, frames_.size()});
    if (!is_new) {
      current_.cycle_start = entry->second.path_index;
      return current_.cycle_start ? Event::stall : Event::none;
    }
    if (visit_) visit_(point);
    frames_.push_back({&entry->second, uses_hints_});
    current_.path.push_back({std::move(point)});
    return Event::none;
  }

  PointVisitor visit_;
  bool uses_hints_;
  std::map<std::pair<const TimelineState*, std::uint64_t>, Vertex> vertices_;
  std::vector<Frame> frames_;  ///< One for each edge of `current_.path`.
  Stall current_;
};

// A point with fixed inputs waits for the next point without them until that is reached.
void set_stall_hints(const Stall& stall) {
  const Point* target = nullptr;
  for (const auto& [point, reason] : stall.path | std::views::reverse) {
    if (target != nullptr && point.timeline->has_fixed_inputs()) {
      point.timeline->set_stall_hint(*target);
    } else {
      target = &point;
    }
  }
}

std::string describe_path(const Stall& stall) {
  constexpr std::size_t max_shown_count = 8;
  std::string text;
  std::string unsignaled_text;
  for (std::size_t index = 0; index < stall.path.size(); ++index) {
    const auto& [point, reason] = stall.path[index];
    if (index < max_shown_count || (index + 1 == stall.path.size() && !stall.cycle_start))
      text += (index == 0 ? "" : ", which waits for ") + point.timeline->describe_wait(point.value, reason);
    if (reason.signals_higher_value) unsignaled_text = text;
  }
  if (!stall.cycle_start) return text;
  // A cycle through the signal of a higher value is no error: the application must signal the lower value.
  return unsignaled_text.empty() ? text + ", which closes a cycle of waits"
                                 : unsignaled_text + ", which nothing submitted will signal";
}

}  // namespace

void visit_dependencies(const Point& root, const PointVisitor& visit) {
  for (DependencySearch search(root, visit, false); !search.is_finished();) search.advance();
}

std::optional<Stall> find_stall(const Point& root, const PointVisitor& visit) {
  for (DependencySearch search(root, visit, true); !search.is_finished();) {
    if (search.advance() != DependencySearch::Event::stall) continue;
    set_stall_hints(search.get_current());
    return search.get_current();
  }
  return std::nullopt;
}

std::string describe_dependencies(const Point& root) {
  std::string first_path_text;
  for (DependencySearch search(root, nullptr, false); !search.is_finished();) {
    const DependencySearch::Event event = search.advance();
    if (event == DependencySearch::Event::stall) return describe_path(search.get_current());
    if (event == DependencySearch::Event::leaf && first_path_text.empty())
      first_path_text = describe_path(search.get_current());
  }
  return first_path_text;
}

}  // namespace gantry::detail
