#pragma once

#include <gantry/detail/command.hpp>

#include <atomic>
#include <vector>

namespace gantry::detail {

/// The contents of a `CommandBuffer`.
struct Recording {
  std::vector<Command> commands;
  std::vector<BlockRef> blocks;
  std::vector<BlockRef> embedded_blocks;    ///< See `find_embedded_blocks`.
  std::atomic<bool> was_submitted = false;  ///< Since the last modification.
};

}  // namespace gantry::detail
