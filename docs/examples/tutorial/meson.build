project('tutorial', 'cpp', 'cuda', default_options: ['cpp_std=c++20', 'cuda_std=c++20'])
executable(
  'tutorial',
  'tutorial.cu',
  dependencies: [dependency('gantry'), dependency('cuda', static: true)],
  link_language: 'cpp', # nvcc would reject the LDFLAGS that conda and distributions set.
)
