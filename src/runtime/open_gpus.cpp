#include "command/module_image.hpp"
#include "hal/host/backend.hpp"
#include "runtime/build.hpp"
#include "runtime/settings.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>
#include <future>

namespace gantry::detail {
namespace {

/// Opens one GPU, or the CPU. Instances share no mutable state, so they can run concurrently.
class GpuInitializer {
 public:
  GpuInitializer(const TopologyState& state, hal::Backend& backend, std::size_t first_device)
      : state_(state), first_device_(first_device), config_(get_group_config(state, first_device)) {
    const std::optional<int> gpu = state.plan.devices[first_device].gpu;
    if (!try_step("open.context", "devices", "See `nvidia-smi` and the kernel's log for the GPU's state.",
                  [&] { whole_gpu_ = gpu ? backend.open(*gpu) : hal::host::open_cpu(); })) {
      return;
    }
    if (config_.context != ContextSettings{})
      try_step("open.setting", "", "See `nvidia-smi` for the GPU's state.", [&] { apply_settings(); });
    for (const std::filesystem::path& path : config_.modules) {
      try_step(
          "open.module", "modules",
          std::format("Check that {} contains code for this GPU.", quote(path.string())), [&] {
            whole_gpu_->load_module(whole_gpu_->read_module(prepare_module_image(read_module_file(path))));
          });
    }
    try_step("open.slices", "slices", "Use fewer slices.", [&] {
      devices = config_.slices > 1
                    ? whole_gpu_->split(config_.slices,
                                        state.plan.devices[first_device].multiprocessors.value_or(1))
                    : std::vector{whole_gpu_};
    });
  }

  std::vector<std::shared_ptr<hal::Device>> devices;
  Findings findings;
  std::vector<std::function<void()>> undo_steps;

 private:
  bool try_step(std::string_view code, std::string_view key, std::string_view hint,
                const std::function<void()>& step) {
    try {
      step();
      return true;
    } catch (const Rejected& rejected) {
      for (Finding finding : rejected.findings()) {
        if (!finding.location.file.empty()) finding.message += " (" + escape(finding.location.file) + ")";
        finding.location = config_.places.at(key);
        findings.push_back(std::move(finding));
      }
    } catch (const Error&) {
      findings.push_back(make_open_finding(state_, first_device_, code, key, hint));
    }
    return false;
  }

  void apply_settings() {
    for (const SettingChange& change : get_setting_changes(*whole_gpu_, config_.context)) {
      try_step("open.setting", change.key,
               "Change or remove the setting. Some can be set only before the process's first kernel.",
               [&] { change.apply(whole_gpu_, undo_steps); });
    }
  }

  const TopologyState& state_;
  std::size_t first_device_;
  const GroupConfig& config_;
  std::shared_ptr<hal::Device> whole_gpu_;
};

}  // namespace

Finding make_open_finding(const TopologyState& state, std::size_t device, std::string_view code,
                          std::string_view key, std::string_view hint) {
  const FailurePtr cause = get_current_failure();
  const PlannedDevice& planned = state.plan.devices[device];
  Finding finding{Severity::error,
                  std::string(code),
                  std::format("{}: {}", planned.name, cause->message),
                  std::string(hint),
                  {},
                  get_group_config(state, device).places.at(key)};
  if (planned.gpu) finding.gpus = {*planned.gpu};
  if (cause->code == errc::busy) {
    finding.severity = Severity::unknown;
    finding.code = "open.busy";
    finding.hint = "Try again when the other process has exited.";
  } else if (is_device_loss(cause->code)) {
    finding.code = "open.lost";
    finding.hint = "Reboot the node if a new process loses the GPU too. See the kernel's log for Xid errors.";
  }
  return finding;
}

std::vector<std::shared_ptr<hal::Device>> open_gpus(TopologyState& state, OpenProgress& open_progress) {
  const std::shared_ptr<hal::Backend> backend = state.get_backend();
  std::vector<std::future<GpuInitializer>> initializers;
  for (std::size_t index = 0; index < state.plan.devices.size(); ++index) {
    if (state.plan.devices[index].slice != 0) continue;
    const auto policy = state.simulated || index == 0 ? std::launch::deferred : std::launch::async;
    initializers.push_back(std::async(policy, [&state, &open_progress, backend, index] {
      const auto tracking_guard = open_progress.track_device(index);
      return GpuInitializer(state, *backend, index);
    }));
  }

  std::vector<std::shared_ptr<hal::Device>> devices;
  for (auto& pending : initializers) {
    const GpuInitializer initializer = pending.get();
    devices.insert(devices.end(), initializer.devices.begin(), initializer.devices.end());
    for (const Finding& finding : initializer.findings) {  // Every GPU reports the same missing file.
      if (std::ranges::count(state.findings, finding) == 0) state.findings.push_back(finding);
    }
    state.undo_steps.insert(state.undo_steps.end(), initializer.undo_steps.begin(),
                            initializer.undo_steps.end());
  }
  return devices;
}

}  // namespace gantry::detail
