library_sources += files(
  'bandwidth.cpp',
  'prober.cpp',
  'probes.cpp',
)
