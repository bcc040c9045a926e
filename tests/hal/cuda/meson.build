fake_driver_sources = files(
  'fake_driver_graphs.cpp',
  'fake_driver_queries.cpp',
  'fake_driver.cpp',
  'fake_driver_control.cpp',
  'fake_driver_work.cpp',
  'topologies.cpp',
)
suites += {
  'driver': {
    'sources': files(
      'access_test.cpp',
      'completion_test.cpp',
      'control_test.cpp',
      'fault_test.cpp',
      'flush_test.cpp',
      'hardware_queue_test.cpp',
      'links_test.cpp',
      'memory_test.cpp',
      'open_test.cpp',
      'ordering_test.cpp',
      'preload_test.cpp',
      'fake_driver_test.cpp',
      'streams_test.cpp',
      'thread_limit_test.cpp',
    ) + fake_driver_sources,
    'dependencies': [cuda_headers],
    'library': gantry_private,
  },
}
