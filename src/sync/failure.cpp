#include "sync/failure.hpp"

namespace gantry::detail {

void Failure::raise() const {
  if (exception) std::rethrow_exception(exception);
  throw Error(code, message);
}

FailurePtr make_failure(error_code code, std::string message) {
  return std::make_shared<const Failure>(Failure{code, std::move(message)});
}

FailurePtr make_closed_failure() { return make_failure(errc::closed, "the topology is closed"); }

FailurePtr get_current_failure() {
  Failure failure{errc::callable_failed, "an exception of unknown type", std::current_exception()};
  try {
    throw;
  } catch (const Error& error) {
    failure.code = error.code();
    failure.message = error.what();
  } catch (const std::exception& error) {
    failure.message = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): `failure` describes it already.
  }
  return std::make_shared<const Failure>(std::move(failure));
}

bool is_device_loss(error_code code) {
  return code == errc::device_lost || code == errc::illegal_address || code == errc::device_assert;
}

}  // namespace gantry::detail
