suites += {'describe': {'sources': files('describe_test.cpp'), 'dependencies': [command]}}
