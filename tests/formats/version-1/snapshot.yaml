# A Gantry machine snapshot.
version: 1
host: "a100-bridged-pairs"
driver: 580.95.5
cuda: 13.0
defaults:
  model: "NVIDIA A100 80GB PCIe"
  compute: 8.0
  memory: 80GiB
  free_memory: 81152MiB
  multiprocessors: 108
  threads_per_multiprocessor: 2048
  ecc: true
  mig: false
  compute_mode: shared
  pcie_gen: 4
  pcie_width: 16
  nvlinks: 12
  switch_nvlinks: 0
  processes: 0
  needs_reset: false
  remap_failed: false
  uncorrectable_ecc_errors: 0
  hardware_slowdown: false
connections:
  - {nvlinks: 0, path: SYS, peer_access: true, atomics: false}
  - {within: 0-1, nvlinks: 12, path: NODE, atomics: true}
  - {within: 2-3, nvlinks: 12, path: NODE, atomics: true}
gpus: [
  {uuid: "GPU-1d410000-0000-4000-8000-000000000000", pci: "0000:17:00.0", numa: 0, cpus: 0-31},
  {uuid: "GPU-2d410001-0000-4000-8000-000000000000", pci: "0000:65:00.0", numa: 0, cpus: 0-31},
  {uuid: "GPU-3d410002-0000-4000-8000-000000000000", pci: "0000:ca:00.0", numa: 1, cpus: 32-63},
  {uuid: "GPU-4d410003-0000-4000-8000-000000000000", pci: "0000:e3:00.0", numa: 1, cpus: 32-63}]
