#include "command.hpp"

int main(int argc, char** argv) { return gantry::cli::run_cli({argv + 1, argv + argc}); }
