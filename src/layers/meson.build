library_sources += files(
  'backlog.cpp',
  'observer.cpp',
  'ordering.cpp',
  'profiler_ranges.cpp',
  'tracer.cpp',
  'validator.cpp',
)
