#include "samples.hpp"

#include <algorithm>
#include <random>

namespace gantry::cli::fleet::test {

using Names = std::vector<std::string>;

TEST_CASE("host lists expand as Slurm's do") {
  CHECK(expand_hosts("n[08-10,3],spare") == Names{"n08", "n09", "n10", "n3", "spare"});
  CHECK(expand_hosts("r[1-2]-g[9-10].lan") == Names{"r1-g9.lan", "r1-g10.lan", "r2-g9.lan", "r2-g10.lan"});
  CHECK(expand_hosts("a\r\nb, c\n") == Names{"a", "b", "c"});
}

TEST_CASE("a malformed, empty or oversized host list is rejected") {
  for (const char* list :
       {"", " ,", "n[", "n[1-2", "n]", "n[]", "n[1,]", "n[2-1]", "n[a-c]", "n[1-]", "n[1-2-3]", "n[[1]]",
        "n[0-9223372036854775807]", "n[1-999][1-999]", "n[1-150000],m[1-150000]"}) {
    CAPTURE(list);
    CHECK_THROWS_AS(expand_hosts(list), Rejected);
  }
  CHECK_THROWS_AS(expand_hosts("n[" + std::string(100'000, '0') + "1-99999]"), Rejected);
}

TEST_CASE("folded hosts expand to the same names") {
  CHECK(fold_hosts({"n10", "n9", "m", "n02", "n", "n9", "n11", "k1"}) == "k1,m,n,n[9,02,10-11]");
  CHECK(fold_hosts({"n10", "n9", "n8"}) == "n[8-10]");
  CHECK(fold_hosts({"alpha", "beta"}, 7) == "alpha,b...");
  std::mt19937 random{7};  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 50; ++round) {
    Names names;
    for (const std::string& name : expand_hosts("n,n[0-12],n[00-12],n[098-101],a[1-3]b[1-3],[1-3]")) {
      if (random() % 3 != 0) names.push_back(name);
    }
    std::ranges::sort(names, is_host_less);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    CHECK(expand_hosts(fold_hosts(names)) == names);
  }
}

}  // namespace gantry::cli::fleet::test
