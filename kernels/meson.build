# The library embeds its kernels as a fatbin and loads that through the driver, so it needs no CUDA runtime.
# It holds code for every architecture that nvcc knows, and PTX for later ones.
nvcc = meson.get_compiler('cuda').cmd_array()
fatbin = custom_target(
  input: 'builtin.cu',
  output: 'builtin.fatbin',
  depend_files: ['builtin.hpp', 'probe.hpp'],
  command: [nvcc, '-std=c++20', '-Werror=all-warnings', '-fatbin', '-arch=all', '@INPUT@', '-o', '@OUTPUT@'],
)
kernel_image = custom_target(
  input: fatbin,
  output: 'builtin_image.cpp',
  capture: true,
  command: [find_program('bin2c'), '--type', 'longlong', '--name', 'gantry_builtin_image', '@INPUT@'],
)
