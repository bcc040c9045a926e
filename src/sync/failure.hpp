#pragma once

#include <gantry/error.hpp>

#include <exception>
#include <memory>

namespace gantry::detail {

/// The cause of a failure, shared by all work that depends on the failed work.
struct Failure {
  error_code code;
  std::string message;
  std::exception_ptr exception;  ///< Set if an application's callable threw.

  [[noreturn]] void raise() const;
};

/// Null for success.
using FailurePtr = std::shared_ptr<const Failure>;

FailurePtr make_failure(error_code code, std::string message);
FailurePtr make_closed_failure();
/// For the exception being handled. An `Error` keeps its code; any other is `errc::callable_failed`.
FailurePtr get_current_failure();

/// Whether `code` means that a device is permanently unusable.
bool is_device_loss(error_code code);
/// For an error that makes a device unusable. Keeps its code if `is_device_loss`, else uses
/// `errc::device_lost`.
inline FailurePtr make_loss_failure(const Error& error) {
  return make_failure(is_device_loss(error.code()) ? error.code() : errc::device_lost, error.what());
}

}  // namespace gantry::detail
