catch2 = dependency('catch2-with-main', include_type: 'system')

# Each directory adds `suites += {name: {'sources': ..., 'dependencies': ..., 'depends': ...}}`.
# A suite that calls more than the public API adds `'library': gantry_private`.
suites = {'layering': {'sources': files('layering_test.cpp')}}
subdir('base')
subdir('config')
subdir('machine')
subdir('plan')
subdir('hal/cuda')
subdir('hal/discovery')
subdir('stream')
subdir('conformance')
subdir('control')
subdir('handles')
subdir('libraries')
subdir('topology')
subdir('layers')
subdir('runtime')
subdir('tools')
subdir('docs')
subdir('formats')
subdir('compile_errors')

# Sanitizers can find nothing in a suite that runs no library code, nor TSan in one with a single thread.
omitted_suites = []
if is_sanitized
  omitted_suites += ['layering', 'compile_errors', 'migration']
endif
if 'thread' in get_option('b_sanitize')
  omitted_suites += ['base', 'config', 'machine', 'plan', 'import', 'describe', 'docs']
endif

foreach name, suite : suites
  if name in omitted_suites
    continue
  endif
  program = executable(
    'test-' + name,
    suite['sources'],
    include_directories: private_includes,
    dependencies: [suite.get('library', gantry), catch2, suite.get('dependencies', [])],
    link_depends: suite.get('depends', []),
    link_language: 'cpp',
    cpp_args: '-Wno-subobject-linkage', # It takes the files of a unity build for headers.
    override_options: ['optimization=0'],
  )
  foreach backend : suite.get('backends', ['host'])
    run_name = backend == 'host' ? name : name + '-' + backend
    results = meson.current_build_dir() / run_name + '.results'
    test(
      run_name,
      program,
      # Without a GPU the CUDA run skips every test, which is no failure.
      args: ['-r', 'console', '-r', 'automake::out=' + results, '--allow-running-no-tests'],
      env: {'GANTRY_BUILD': meson.project_build_root(), 'GANTRY_TEST_BACKEND': backend},
      workdir: meson.project_source_root(),
      timeout: 900,
    )
  endforeach
endforeach
