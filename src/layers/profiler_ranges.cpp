#include "layers/observer.hpp"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <deque>

namespace gantry::detail {
namespace {

/// Each stream is an NVTX domain, in which a range lasts from a submission's dispatch to its completion.
class ProfilerRanges final : public Observer {
 public:
  explicit ProfilerRanges(const StreamTimelines& streams) {
    for (const auto& stream : streams) tracks_.push_back({nvtxDomainCreateA(stream->name().c_str())});
  }

  bool needs_timestamps() const override { return true; }

  void on_submit(const Submission& submission) override {
    const std::scoped_lock lock(mutex_);
    tracks_[submission.stream].queued.emplace_back(submission.value, get_title(submission));
  }

  void on_started(std::size_t stream, std::uint64_t value) override {
    const std::scoped_lock lock(mutex_);
    auto& [domain, queued, running] = tracks_[stream];
    for (; !queued.empty() && queued.front().first <= value; queued.pop_front()) {
      nvtxEventAttributes_t range{};
      range.version = NVTX_VERSION;
      range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
      range.messageType = NVTX_MESSAGE_TYPE_ASCII;
      range.message.ascii = queued.front().second.c_str();
      running.emplace_back(queued.front().first, nvtxDomainRangeStartEx(domain, &range));
    }
  }

  void on_completed(std::size_t stream, std::uint64_t value) override {
    on_started(stream, value);  // A wait-only or skipped submission never starts.
    const std::scoped_lock lock(mutex_);
    auto& [domain, queued, running] = tracks_[stream];
    for (; !running.empty() && running.front().first <= value; running.pop_front())
      nvtxDomainRangeEnd(domain, running.front().second);
  }

 private:
  struct Track {
    nvtxDomainHandle_t domain;
    std::deque<std::pair<std::uint64_t, std::string>> queued;
    std::deque<std::pair<std::uint64_t, nvtxRangeId_t>> running;
  };

  std::mutex mutex_;  ///< Guards `tracks_`.
  std::vector<Track> tracks_;
};

}  // namespace

std::unique_ptr<Observer> make_profiler_ranges(const StreamTimelines& streams) {
  // A profiler attaches to NVTX through this variable.
  if (std::getenv("NVTX_INJECTION64_PATH") == nullptr) return nullptr;
  return std::make_unique<ProfilerRanges>(streams);
}

}  // namespace gantry::detail
