suites += {
  'stream': {
    'sources': files(
      'dispatch_policy_test.cpp',
      'graph_cache_test.cpp',
      'op_duration_estimator_test.cpp',
      'queue_contention_monitor_test.cpp',
    ),
    'library': gantry_private,
  },
}
