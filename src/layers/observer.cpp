#include "layers/observer.hpp"

#include <algorithm>
#include <format>

namespace gantry::detail {
namespace {

class CompositeObserver final : public Observer {
 public:
  explicit CompositeObserver(std::vector<std::unique_ptr<Observer>> layers) : layers_(std::move(layers)) {}

  void on_submit(const Submission& submission) override { notify_layers(&Observer::on_submit, submission); }
  void on_started(std::size_t stream, std::uint64_t value) override {
    notify_layers(&Observer::on_started, stream, value);
  }
  void on_completed(std::size_t stream, std::uint64_t value) override {
    notify_layers(&Observer::on_completed, stream, value);
  }
  bool needs_timestamps() const override { return std::ranges::any_of(layers_, &Observer::needs_timestamps); }
  void on_timeline_created(TimelineState& timeline) override {
    notify_layers(&Observer::on_timeline_created, timeline);
  }
  void on_join(const Point& result, std::span<const Point> inputs) override {
    notify_layers(&Observer::on_join, result, inputs);
  }
  void on_host_signal(const Point& point) override { notify_layers(&Observer::on_host_signal, point); }
  void on_host_sync(const Point& point) override { notify_layers(&Observer::on_host_sync, point); }
  void on_external_join(const Point& input) override { notify_layers(&Observer::on_external_join, input); }
  void on_flush(std::size_t stream, std::uint64_t value) override {
    notify_layers(&Observer::on_flush, stream, value);
  }
  void prepare_submission() override { notify_layers(&Observer::prepare_submission); }
  void on_host_access(const Access& access) override { notify_layers(&Observer::on_host_access, access); }
  void close() override { notify_layers(&Observer::close); }

 private:
  void notify_layers(auto callback, auto&... arguments) {
    for (const auto& layer : layers_) std::invoke(callback, layer, arguments...);
  }

  std::vector<std::unique_ptr<Observer>> layers_;
};

}  // namespace

std::string get_title(const Submission& submission) {
  if (!submission.label.empty()) return std::string(submission.label);
  if (submission.commands.empty()) return "wait";
  return submission.commands.size() == 1 ? get_command_kind(submission.commands[0])
                                         : std::format("{} commands", submission.commands.size());
}

std::shared_ptr<Observer> combine_layers(std::vector<std::unique_ptr<Observer>> layers) {
  std::erase(layers, nullptr);
  return layers.empty() ? nullptr : std::make_shared<CompositeObserver>(std::move(layers));
}

}  // namespace gantry::detail
