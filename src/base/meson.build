library_sources += files('checks.cpp', 'error.cpp', 'finding.cpp', 'spelling.cpp', 'text.cpp', 'units.cpp', 'yaml.cpp', 'yaml_builder.cpp')
