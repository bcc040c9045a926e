suites += {
  'runtime': {
    'sources': files(
      'block_cache_test.cpp',
      'dependency_test.cpp',
      'embedded_pointer_test.cpp',
      'fork_test.cpp',
      'retention_test.cpp',
      'thread_limit_test.cpp',
    ),
    'library': gantry_private,
  },
}
