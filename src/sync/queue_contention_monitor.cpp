#include "sync/queue_contention_monitor.hpp"

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace gantry::detail {

std::size_t read_hardware_queue_count() {
  constexpr std::size_t default_count = 8;
  constexpr std::size_t max_count = 32;
  const char* text = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  if (text == nullptr) return default_count;
  const char* end = text + std::strlen(text);
  std::size_t count = 0;
  const bool is_number = std::from_chars(text, end, count).ptr == end;
  return is_number && count >= 1 && count <= max_count ? count : default_count;
}

}  // namespace gantry::detail
