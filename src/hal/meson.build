subdir('cuda/discovery')
library_sources += files(
  'cuda/backend.cpp',
  'cuda/context.cpp',
  'cuda/counters.cpp',
  'cuda/device.cpp',
  'cuda/driver.cpp',
  'cuda/graph.cpp',
  'cuda/heap.cpp',
  'cuda/kernels.cpp',
  'cuda/library.cpp',
  'cuda/settings.cpp',
  'cuda/stream.cpp',
  'host/backend.cpp',
  'host/model.cpp',
  'host/stream.cpp',
  'host/world.cpp',
)
