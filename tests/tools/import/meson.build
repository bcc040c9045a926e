suites += {
  'import': {
    'sources': [files('../../fuzz/machine_fuzz.cpp', 'health_test.cpp', 'import_test.cpp', 'real_machines_test.cpp'), import_sources],
    'dependencies': import_dependencies,
  },
}
