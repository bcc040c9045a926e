#pragma once

// Every public header includes this one before any other, so that its error is reported first.
#if __cplusplus < 202002L
#error "Gantry needs C++20: compile with -std=c++20"
#endif
