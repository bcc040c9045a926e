library_sources += files(
  'completion_poller.cpp',
  'completion_tracker.cpp',
  'dispatcher.cpp',
  'failed_wait.cpp',
  'gpu_quiescer.cpp',
  'graph_cache.cpp',
  'graph_key.cpp',
  'launch_dispatch.cpp',
  'recovery_epochs.cpp',
  'stream_queue.cpp',
  'submission_events.cpp',
)
