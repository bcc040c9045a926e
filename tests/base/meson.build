suites += {'base': {'sources': files('text_test.cpp', 'yaml_test.cpp'), 'library': gantry_private}}
