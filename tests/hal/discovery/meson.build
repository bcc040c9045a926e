suites += {
  'discovery': {
    'sources': files('discovery_test.cpp', 'health_test.cpp', 'fake_nvml.cpp'),
    'dependencies': [cuda_headers],
    'library': gantry_private,
  },
}
