#pragma once

#include "hal/hal.hpp"

namespace gantry::detail {

/// One setting to change.
struct SettingChange {
  std::string key;  ///< The config key.
  ContextSettings requested;
  ContextSettings previous;

  /// Applies the setting, and appends its reversal to `undo_steps`. Throws unless it reads back as requested.
  void apply(const std::shared_ptr<hal::Device>& device,
             std::vector<std::function<void()>>& undo_steps) const;
};

std::vector<SettingChange> get_setting_changes(const hal::Device& device, const ContextSettings& requested);

}  // namespace gantry::detail
