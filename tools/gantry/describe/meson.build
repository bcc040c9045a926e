describe_sources = files('draw.cpp', 'initial_config.cpp', 'machine.cpp', 'plan.cpp', 'uniformity.cpp')
layout_library = static_library('gantry-layout', 'layout.cpp', dependencies: gantry)
