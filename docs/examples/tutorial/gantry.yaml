groups:
  main:
    match: {min_memory: 4GiB}   # Every GPU that has this much, and at least one.
    streams: {compute: 1, download: 1}
    pools: {main: {limit: 1GiB}}
