#include <gantry/error.hpp>

#include <format>

namespace gantry {
namespace {

// Boost's categories have a protected destructor that is not virtual.
class Category final : public boost::system::error_category {
 public:
  // The id makes the category equal to itself across shared libraries.
  constexpr Category() : error_category(0x67616e7472790001) {}

  const char* name() const noexcept override { return "gantry"; }

  std::string message(int code) const override {
    switch (static_cast<errc>(code)) {
      case errc::invalid_argument:
        return "invalid argument";
      case errc::unsupported:
        return "not supported on this device";
      case errc::out_of_memory:
        return "out of memory";
      case errc::closed:
        return "the topology is closed";
      case errc::device_lost:
        return "the device is lost";
      case errc::illegal_address:
        return "a kernel accessed an illegal address, and the device is lost";
      case errc::device_assert:
        return "a kernel's assertion failed, and the device is lost";
      case errc::busy:
        return "another process has exclusive use of the GPU";
      case errc::too_many_peers:
        return "the GPU has no peer mapping left";
      case errc::driver:
        return "a driver call failed";
      case errc::callable_failed:
        return "a callable failed";
      case errc::timed_out:
        return "the wait timed out";
      case errc::would_deadlock:
        return "the call would block indefinitely";
      case errc::race:
        return "two commands race on the same memory";
    }
    return "unknown error";
  }
};

}  // namespace

const boost::system::error_category& category() noexcept {
  static constexpr Category instance;
  return instance;
}

error_code make_error_code(errc code) noexcept { return {static_cast<int>(code), category()}; }

void detail::throw_invalid_argument(const char* message) { throw Error(errc::invalid_argument, message); }

void detail::throw_invalid_sizes(const char* format, std::uint64_t first, std::uint64_t second,
                                 std::uint64_t third, std::uint64_t fourth, std::uint64_t fifth) {
  throw Error(errc::invalid_argument,
              std::vformat(format, std::make_format_args(first, second, third, fourth, fifth)));
}

void detail::throw_invalid_integers(const char* format, std::int64_t first, std::int64_t second,
                                    std::int64_t third) {
  throw Error(errc::invalid_argument, std::vformat(format, std::make_format_args(first, second, third)));
}

}  // namespace gantry
