library_sources += files(
  'internal_stream.cpp',
  'lowering.cpp',
  'parallel_copier.cpp',
  'staging.cpp',
  'transfer_endpoint.cpp',
)
