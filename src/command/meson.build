library_sources += files(
  'command_buffer.cpp',
  'description.cpp',
  'embedded_pointers.cpp',
  'handle_store.cpp',
  'launch_builder.cpp',
  'module_image.cpp',
)
