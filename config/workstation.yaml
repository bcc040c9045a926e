# A desktop with one or two GPUs, which may also drive a display.
groups:
  main:
    match: {min_memory: 8GiB}
    expect: {min_memory_efficiency: 20%}
    streams: 2
    pools:
      main: {limit: 70%}  # Leaves free memory for the desktop.
    completion: sleep
