#include "base/checks.hpp"

#include <cstdio>
#include <cstdlib>

namespace gantry::detail {

void fail_assertion(const char* condition, std::source_location location) {
  std::fprintf(stderr, "%s:%u: Gantry's assertion `%s` failed\n", location.file_name(), location.line(),
               condition);
  std::abort();
}

}  // namespace gantry::detail
