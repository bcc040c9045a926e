#include <gantry/kernel.hpp>

GANTRY_PORTABLE void collatz(gantry::Thread, std::uint64_t number, int* steps) {
  for (; number > 1; ++*steps) number = number % 2 == 0 ? number / 2 : 3 * number + 1;
}

gantry::Kernel<std::uint64_t, int*> collatz_kernel() { return as_kernel(gantry::portable<collatz>); }
