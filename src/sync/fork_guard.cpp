#include "sync/fork_guard.hpp"

#include <pthread.h>

namespace gantry::detail {

std::atomic<std::uint32_t> ForkGuard::current_generation = 0;
const int ForkGuard::fork_handler_status = pthread_atfork(nullptr, nullptr, [] { ++current_generation; });

FailurePtr ForkGuard::make_fork_failure() {
  return make_failure(errc::closed,
                      "the topology was opened before fork(), so only the parent process can use it");
}

}  // namespace gantry::detail
