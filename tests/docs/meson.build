suites += {'docs': {'sources': files('manual_test.cpp')}}
