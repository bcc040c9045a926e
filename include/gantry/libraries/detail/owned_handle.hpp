#pragma once

#include <gantry/error.hpp>
#include <gantry/native.hpp>

namespace gantry::detail {

/// Owns a library's handle, and converts to it.
template <class Raw, auto destroy>
class OwnedHandle {
 public:
  OwnedHandle(const OwnedHandle&) = delete;
  OwnedHandle& operator=(const OwnedHandle&) = delete;

  Raw get() const { return raw_; }
  operator Raw() const { return raw_; }

 protected:
  OwnedHandle() = default;
  ~OwnedHandle() {
    if (raw_ != nullptr) destroy(raw_);
  }

  /// Calls the library's `create_raw`, whose output is unspecified on failure.
  template <class Status>
  Status create(Status (*create_raw)(Raw*)) {
    Raw handle = nullptr;
    const Status status = create_raw(&handle);
    if (status == Status{}) raw_ = handle;
    return status;
  }

 private:
  Raw raw_ = nullptr;
};

/// Returns a function that throws on a failed status of `library`'s setup calls. 0 is always success.
template <class Status, class Describe>
auto make_status_checker(const Native& native, const char* library, Status out_of_memory_status,
                         Describe get_status_name) {
  return [=, ordinal = native.ordinal](Status status) {
    if (status == Status{}) return;
    throw Error(
        status == out_of_memory_status ? errc::out_of_memory : errc::callable_failed,
        "GPU " + std::to_string(ordinal) + " could not set up " + library + ": " + get_status_name(status));
  };
}

}  // namespace gantry::detail
