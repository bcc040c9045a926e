# One H100 on a PCIe card.
version: 1
host: h100
driver: 580.95.05
cuda: 13.0

defaults:
  model: NVIDIA H100 PCIe
  compute: 9.0
  memory: 81559MiB
  free_memory: 81080MiB
  multiprocessors: 114
  threads_per_multiprocessor: 2048
  ecc: true
  mig: false
  compute_mode: shared
  pcie_gen: 5
  pcie_width: 16
  nvlinks: 0
  switch_nvlinks: 0
  processes: 0
  needs_reset: false
  remap_failed: false
  uncorrectable_ecc_errors: 0
  hardware_slowdown: false

gpus: [
  {uuid: GPU-1b110000-0000-4000-8000-000000000000, pci: "0000:41:00.0", numa: 0, cpus: "0-31"}]
