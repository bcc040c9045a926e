# An 8-GPU training node. `gantry check` fails it for a lost GPU, NVLink or PCIe lane, or a slow copy.
node:
  gpus: 8
  min_driver: "580.65"
  min_cuda: "13.0"

groups:
  train:
    match: {model: "*H100*", min_memory: 79GiB}
    count: 8
    expect:
      ecc: true
      mig: false
      min_pcie_gen: 5
      min_pcie_width: 16
      min_nvlinks: 18
      min_free_memory: 90%
      min_host_bandwidth: 40GB/s
      min_memory_bandwidth: 1.9TB/s
    streams:
      compute: 2
      exchange: {priority: high}
    pools:
      main: {limit: 80%}
      scratch: {limit: 2GiB, keep: 256MiB}

links:
  - within: train
    via: nvlink
    min_width: 18
    min_bandwidth: 300GB/s
