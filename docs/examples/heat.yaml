groups:
  grid:
    streams:
      interior: 1
      edges: {count: 1, priority: high}   # Neighbours wait for these rows, so they run first.
links:
  - {within: grid, pattern: line, via: any}
