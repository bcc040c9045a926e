# Two L4s whose chipset allows no peer access, so every copy between them goes through the host.
version: 1
host: l4-no-peer
driver: 580.95.05
cuda: 13.0

defaults:
  model: NVIDIA L4
  compute: 8.9
  memory: 23034MiB
  free_memory: 22563MiB
  multiprocessors: 58
  threads_per_multiprocessor: 1536
  ecc: true
  mig: false
  compute_mode: shared
  pcie_gen: 4
  pcie_width: 16
  nvlinks: 0
  switch_nvlinks: 0
  processes: 0
  needs_reset: false
  remap_failed: false
  uncorrectable_ecc_errors: 0
  hardware_slowdown: false

connections:
  - {nvlinks: 0, path: PHB, peer_access: false, atomics: false}

gpus: [
  {uuid: GPU-1e200400-0000-4000-8000-000000000000, pci: "0000:31:00.0", numa: 0, cpus: "0-23"},
  {uuid: GPU-2e200401-0000-4000-8000-000000000000, pci: "0000:4b:00.0", numa: 0, cpus: "0-23"}]
