#pragma once

#include <boost/system/errc.hpp>
#include <catch2/catch_test_macros.hpp>
#include <pthread.h>

#include <cstdint>

/// For a scope, makes `pthread_create` fail with EAGAIN, through a default stack larger than the address
/// space.
class ScopedThreadLimit {
 public:
  ScopedThreadLimit() {
    pthread_attr_t limited;
    REQUIRE(pthread_getattr_default_np(&previous_) == 0);
    REQUIRE(pthread_getattr_default_np(&limited) == 0);
    REQUIRE(pthread_attr_setstacksize(&limited, SIZE_MAX / 4 + 1) == 0);
    REQUIRE(pthread_setattr_default_np(&limited) == 0);
    pthread_attr_destroy(&limited);
  }
  ScopedThreadLimit(const ScopedThreadLimit&) = delete;
  ScopedThreadLimit& operator=(const ScopedThreadLimit&) = delete;
  ~ScopedThreadLimit() {
    pthread_setattr_default_np(&previous_);
    pthread_attr_destroy(&previous_);
  }

 private:
  pthread_attr_t previous_{};
};

constexpr auto thread_limit_code = boost::system::errc::resource_unavailable_try_again;
