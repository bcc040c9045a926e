library_sources += files('config.cpp', 'keys.cpp', 'rules.cpp', 'type.cpp', 'values.cpp')
