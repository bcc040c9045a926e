module_formats = {
  'ptx': ['-arch=compute_75'],
  'cubin': ['-arch=sm_90'],
  'fatbin': ['-gencode=arch=compute_75,code=compute_75', '-gencode=arch=compute_90,code=[sm_90,compute_90]'],
}
test_modules = []
foreach format, targets : module_formats
  test_modules += custom_target(
    input: 'module.cu',
    output: 'module.' + format,
    command: [nvcc, '-std=c++20', '-Werror=all-warnings', '-' + format, targets, '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

suites += {
  'control': {
    'sources': files(
      '../conformance/kernels.cu',
      '../conformance/node.cpp',
      'context_test.cpp',
      'devices_test.cpp',
      'launch_test.cpp',
      'memory_test.cpp',
    ),
    'library': gantry_private,
    'dependencies': [cuda_runtime],
    'depends': test_modules,
    'backends': ['host', 'cuda'],
  },
  'migration': {'sources': files('migration_test.cpp')},
}
