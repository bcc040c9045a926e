#include "base/checks.hpp"
#include "runtime/state.hpp"

#include <gantry/group.hpp>

#include <format>
#include <numeric>

namespace gantry {
namespace {

detail::Failure combine_errors(const std::vector<Device>& members,
                               const std::vector<std::exception_ptr>& errors) {
  detail::Failure combined;
  for (std::size_t index = 0; index < errors.size(); ++index) {
    try {
      if (errors[index]) std::rethrow_exception(errors[index]);
    } catch (...) {
      const detail::FailurePtr failure = detail::get_current_failure();
      if (!combined.code) combined.code = failure->code;
      combined.message += std::format("{}{}: {}", combined.message.empty() ? "" : "\n", members[index].name(),
                                      failure->message);
    }
  }
  return combined;
}

Error make_error(const detail::Failure& failure) { return {failure.code, failure.message}; }

Future submit_copy(detail::DeviceState& device, const detail::Region& from, const detail::Region& to,
                   const Future& after, std::source_location location) {
  const detail::Command command{detail::CopyCommand{}, {{from, false}, {to, true}}, location};
  return Future(device.streams.front().submit({&command, 1}, {.waits = {&after.point(), 1}}));
}

/// The device that owns `region`, if it is in the same topology as `peer` and has peer access to it.
/// Otherwise null.
detail::DeviceState* find_linked_owner(const detail::Region& region, detail::DeviceState& peer) {
  if (detail::get_location(region) != detail::MemoryLocation::device ||
      region.block->owner->domain != peer.topology.domain)
    return nullptr;
  detail::DeviceState& owner = peer.topology.devices[region.block->owner->device];
  return owner.endpoint->has_link_to(peer.endpoint->index) ? &owner : nullptr;
}

void require_part_count(const char* operation, const Group& group, std::size_t part_count) {
  if (part_count == group.size()) return;
  detail::throw_invalid_argument("{}: {} parts, must be one for each of the {} members of {}", operation,
                                 part_count, group.size(), group.name());
}

}  // namespace

GroupError::GroupError(const std::vector<Device>& members, std::vector<std::exception_ptr> errors)
    : Error(make_error(combine_errors(members, errors))), errors_(std::move(errors)) {}

const Device& Group::operator[](std::size_t index) const {
  if (index >= size())
    detail::throw_invalid_argument("Group::operator[]: index {}, must be below the size {} of {}", index,
                                   size(), name_);
  return members_[index];
}

void Group::for_each(const std::function<void(Device)>& work) const {
  std::vector<Future> futures;
  futures.reserve(size());
  for (const Device& member : members_) futures.push_back(member.run([&work, member] { work(member); }));

  std::vector<std::exception_ptr> errors(size());
  bool has_failed = false;
  for (std::size_t index = 0; index < size(); ++index) {
    try {
      futures[index].wait();
    } catch (...) {
      errors[index] = std::current_exception();
      has_failed = true;
    }
  }
  if (has_failed) throw GroupError(members_, std::move(errors));
}

Future Group::done() const {
  std::vector<Future> futures;
  futures.reserve(size());
  for (const Device& member : members_) futures.push_back(member.done());
  return when_all(futures);
}

// In each round, every device that has the data copies it to one linked member that does not, so a mesh takes
// log n rounds. A member that no link reaches copies from the source itself, and then becomes a sender.
Future Group::broadcast_region(const detail::Region& from, const Regions& to, const Future& after,
                               std::source_location location) const {
  require_part_count("Group::broadcast", *this, to.size());
  for (const detail::Region& part : to) {
    if (part.get_total_bytes() != from.get_total_bytes())
      detail::throw_invalid_argument("Group::broadcast: to[{}] has {} bytes, must equal the {} bytes of from",
                                     &part - to.data(), part.get_total_bytes(), from.get_total_bytes());
  }
  std::vector<std::pair<detail::Region, Future>> sources{{from, after}};
  std::vector<std::size_t> pending_members(size());
  std::iota(pending_members.begin(), pending_members.end(), 0);
  std::erase_if(pending_members, [&](std::size_t member) { return to[member].data == from.data; });

  while (!pending_members.empty()) {
    const std::size_t sender_count = sources.size();
    for (std::size_t sender = 0; sender < sender_count; ++sender) {
      const auto [region, copied] = sources[sender];
      const auto next = std::ranges::find_if(pending_members, [&](std::size_t member) {
        return find_linked_owner(region, *members_[member].state()) != nullptr;
      });
      if (next == pending_members.end()) continue;
      sources.emplace_back(to[*next], submit_copy(*find_linked_owner(region, *members_[*next].state()),
                                                  region, to[*next], copied, location));
      pending_members.erase(next);
    }
    if (sources.size() > sender_count) continue;
    sources.emplace_back(to[pending_members.front()],
                         submit_copy(*members_[pending_members.front()].state(), from,
                                     to[pending_members.front()], after, location));
    pending_members.erase(pending_members.begin());
  }

  std::vector<Future> copies;
  copies.reserve(sources.size());
  for (const auto& [region, copied] : sources) copies.push_back(copied);
  return when_all(copies);
}

Future Group::copy_parts(const detail::Region& whole, const Regions& parts, bool is_scatter,
                         const Future& after, std::source_location location) const {
  const char* operation = is_scatter ? "Group::scatter" : "Group::gather";
  require_part_count(operation, *this, parts.size());
  const std::size_t bytes = std::transform_reduce(parts.begin(), parts.end(), std::size_t{0}, std::plus{},
                                                  std::mem_fn(&detail::Region::get_total_bytes));
  if (whole.rows != 1)
    detail::throw_invalid_argument("{}: the undivided view has {} rows, must be contiguous", operation,
                                   whole.rows);
  if (bytes != whole.bytes)
    detail::throw_invalid_argument(
        "{}: the parts total {} bytes, must equal the {} bytes of the undivided view", operation, bytes,
        whole.bytes);

  std::vector<Future> copies;
  copies.reserve(size());
  detail::Region subregion = whole;
  for (std::size_t member = 0; member < size(); ++member, subregion.data += subregion.bytes) {
    subregion.bytes = parts[member].get_total_bytes();
    // Members copy concurrently. The owner of `whole` copies only if peer access exists just in its
    // direction.
    detail::DeviceState& device = *members_[member].state();
    detail::DeviceState* owner = find_linked_owner(whole, device);
    detail::DeviceState& copier = owner != nullptr && !device.endpoint->can_access(whole) ? *owner : device;
    copies.push_back(is_scatter ? submit_copy(copier, subregion, parts[member], after, location)
                                : submit_copy(copier, parts[member], subregion, after, location));
  }
  return when_all(copies);
}

}  // namespace gantry
