#include <catch2/catch_test_macros.hpp>

TEST_CASE("the tests that need libraries which this build lacks") {
  SKIP("built without " GANTRY_MISSING
       ": install them, or see the options `libraries` and `libraries_prefix`");
}
