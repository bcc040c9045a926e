library_sources += files('connection_rules.cpp', 'facts.cpp', 'read_snapshot.cpp', 'value_reader.cpp', 'write_snapshot.cpp')
