suites += {'validation': {'sources': files('validator_test.cpp')}}
