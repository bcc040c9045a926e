suites += {'links': {'sources': files('peer_access_test.cpp', 'probes_test.cpp')}}
