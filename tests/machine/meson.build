suites += {'machine': {'sources': files('snapshot_test.cpp')}}
