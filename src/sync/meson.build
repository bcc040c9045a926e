library_sources += files(
  'bell.cpp',
  'dependency_graph.cpp',
  'dependency_monitor.cpp',
  'failure.cpp',
  'host_timeline.cpp',
  'pacer.cpp',
  'progress.cpp',
  'step_queue.cpp',
  'threads.cpp',
  'timeline.cpp',
  'wait.cpp',
  'workers.cpp',
)
