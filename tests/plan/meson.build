suites += {
  'plan': {'sources': files('devices_test.cpp', 'exhaustive_test.cpp', 'health_test.cpp', 'links_test.cpp', 'selection_test.cpp')},
}
