#pragma once

#include <gantry/detail/command.hpp>

namespace gantry::detail {

using EmbeddedBlocks = boost::container::small_vector<BlockRef, 8>;

/// Whether `command` is a launch with an argument that may embed a pointer.
inline bool may_embed_pointers(const Command& command) {
  const auto* launch = std::get_if<LaunchCommand>(&command.operation);
  return launch != nullptr && !launch->pointer_offsets.empty();
}

/// The live blocks that the arguments of a launch point into. It may repeat a block, and may omit one that
/// is in `command.accesses`. The scan is conservative: padding or an integer can match. So use the result
/// only to extend lifetimes, never to order or to validate work.
EmbeddedBlocks find_embedded_blocks(const Command& command);

}  // namespace gantry::detail
