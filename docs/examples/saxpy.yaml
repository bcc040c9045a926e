groups:
  main:
    count: 1
    streams: {compute: 2}
    pools: {main: {limit: 50%}}
