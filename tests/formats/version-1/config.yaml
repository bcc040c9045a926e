# What `a100-bridged-pairs` has now, as minimums: a node with less fails `gantry validate` and `gantry check`.
# Take it from a node that you trust, and delete what you do not need.
version: 1

node:
  gpus: 4                              # exactly this many visible
  min_driver: "580.95.5"
  min_cuda: "13.0"

groups:
  main:
    devices: [0-3]                     # CUDA's numbers, in the members' order
    count: 4
    match:                             # which GPUs count
      model: 'NVIDIA A100 80GB PCIe'
      min_memory: 80GiB
      min_compute: "8.0"
    expect:                            # what each must be
      ecc: true                        # error-correcting memory
      mig: false                       # split into MIG instances
      min_pcie_gen: 4                  # what GPU and slot agree on; idling lower is fine
      min_pcie_width: 16               # lanes
      min_nvlinks: 12                  # links that are up, in all
    # A group also sets up each of its devices, for example:
    # streams: {compute: 2, urgent: {count: 1, priority: high}}
    # pools: {main: {limit: 80%, reserve: 1GiB}}

links:                                 # `gantry check` sends data over each
  - {within: main, via: peer}
  - {from: main.0, to: main.1, via: nvlink, min_width: 12, atomics: true}
  - {from: main.2, to: main.3, via: nvlink, min_width: 12, atomics: true}
