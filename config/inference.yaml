# A model server. Slices give each service SMs of its own, so one's backlog does not queue behind another's.
groups:
  serve:
    match: {min_compute: 8.0}
    expect: {min_memory_efficiency: 20%}  # `gantry check` measures through one slice.
    slices: 4
    streams:
      requests: {count: 2, priority: high}
      loading: {priority: low}
    pools:
      main: {limit: 80%, reserve: 256MiB}  # Each slice gets a quarter of the 80%.
    completion: spin

links: []  # The services share nothing.
