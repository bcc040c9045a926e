#include "runtime/settings.hpp"

#include "runtime/state.hpp"

#include <gantry/device.hpp>
#include <gantry/text.hpp>

#include <format>
#include <ranges>

namespace gantry {
namespace {

/// The value that the one setting in `requested` reads back as. Empty if it satisfies the request.
std::string find_setting_mismatch(const ContextSettings& requested, const ContextSettings& current) {
  const auto compare_choice = [](const auto& expected, const auto& actual) {
    return expected == actual ? "" : actual ? to_string(*actual) : "unknown";
  };
  if (requested.cache) return compare_choice(requested.cache, current.cache);
  if (requested.schedule) return compare_choice(requested.schedule, current.schedule);

  const auto [limit, value] = *requested.limits.begin();
  if (!current.limits.contains(limit)) return "unknown";
  // The driver may round a size up, which satisfies the request.
  const std::uint64_t actual = current.limits.at(limit);
  const bool must_match_exactly = limit == Limit::shared_bank || limit == Limit::l2_fetch;
  return actual == value || (actual > value && !must_match_exactly) ? "" : std::to_string(actual);
}

}  // namespace

std::vector<detail::SettingChange> detail::get_setting_changes(const hal::Device& device,
                                                               const ContextSettings& requested) {
  const ContextSettings previous = device.get_settings();
  std::vector<SettingChange> changes;
  if (requested.cache) changes.push_back({"cache", {.cache = requested.cache}, {.cache = previous.cache}});
  if (requested.schedule)
    changes.push_back({"schedule", {.schedule = requested.schedule}, {.schedule = previous.schedule}});
  for (const auto& [limit, value] : requested.limits) {
    changes.push_back({"limits." + to_string(limit), {.limits = {{limit, value}}}, {}});
    if (previous.limits.contains(limit)) changes.back().previous.limits[limit] = previous.limits.at(limit);
  }
  return changes;
}

void detail::SettingChange::apply(const std::shared_ptr<hal::Device>& device,
                                  std::vector<std::function<void()>>& undo_steps) const {
  device->apply_settings(requested);
  undo_steps.emplace_back([device, old = previous] { device->apply_settings(old); });
  if (const std::string actual = find_setting_mismatch(requested, device->get_settings()); !actual.empty())
    throw Error(errc::unsupported, std::format("`{}` did not take effect: it reads back as {}", key, actual));
}

ContextSettings Device::settings() const { return state_->endpoint->get_device()->get_settings(); }

void Device::configure(const ContextSettings& settings) const {
  const std::shared_ptr<hal::Device> device = state_->endpoint->get_device();
  std::vector<std::function<void()>> undo_steps;
  for (const detail::SettingChange& change : detail::get_setting_changes(*device, settings)) {
    try {
      if (!gpu()) throw Error(errc::unsupported, "the CPU has no context");
      change.apply(device, undo_steps);
    } catch (const Error& error) {
      for (const auto& step : undo_steps | std::views::reverse) step();
      throw Error(error.code(), std::format("cannot set `{}` on {}: {}", change.key, name(), error.what()));
    }
  }
}

}  // namespace gantry
