library_sources += files(
  'block.cpp',
  'block_index.cpp',
  'cache.cpp',
  'pending_blocks.cpp',
  'pool.cpp',
  'pool_maintenance.cpp',
  'report.cpp',
)
