#pragma once

#include <memory>

namespace gantry::detail {

/// Keeps `object` until the process exits and never destroys it, for state that is unsafe to destroy.
void retain_until_exit(std::shared_ptr<const void> object);

}  // namespace gantry::detail
