# Eight GPUs in the hybrid cube mesh of V100 nodes: two NVLink meshes of four, joined at their corners.
# Only GPUs that share an NVLink have peer access. A ring of eight exists, but not in ordinal order.
# Gantry rejects real V100s, whose compute capability is 7.0. These claim 7.5, so that the mesh can be simulated.
version: 1
host: v100-cube-mesh
driver: 580.95.05
cuda: 13.0

defaults:
  model: Stand-in for Tesla V100-SXM2-32GB
  compute: 7.5
  memory: 32GiB
  free_memory: 32495MiB
  multiprocessors: 80
  threads_per_multiprocessor: 2048
  ecc: true
  mig: false
  compute_mode: shared
  pcie_gen: 3
  pcie_width: 16
  nvlinks: 6
  switch_nvlinks: 0
  processes: 0
  needs_reset: false
  uncorrectable_ecc_errors: 0
  hardware_slowdown: false

connections:
  - {nvlinks: 0, path: SYS, peer_access: false, atomics: false}
  - {within: 0-3, nvlinks: 1, path: PHB, peer_access: true, atomics: true}
  - {within: 4-7, nvlinks: 1, path: PHB, peer_access: true, atomics: true}
  - {within: 0-1, path: PIX}
  - {within: 2-3, path: PIX, nvlinks: 2}
  - {within: 4-5, path: PIX}
  - {within: 6-7, path: PIX, nvlinks: 2}
  - {from: 0, to: 3, nvlinks: 2}
  - {from: 1, to: 2, nvlinks: 2}
  - {from: 4, to: 7, nvlinks: 2}
  - {from: 5, to: 6, nvlinks: 2}
  - {from: 0, to: 4, nvlinks: 2, peer_access: true, atomics: true}
  - {from: 1, to: 5, nvlinks: 2, peer_access: true, atomics: true}
  - {from: 2, to: 6, nvlinks: 1, peer_access: true, atomics: true}
  - {from: 3, to: 7, nvlinks: 1, peer_access: true, atomics: true}

gpus: [
  {uuid: GPU-1c810000-0000-4000-8000-000000000000, pci: "0000:06:00.0", numa: 0, cpus: "0-19,40-59"},
  {uuid: GPU-2c810001-0000-4000-8000-000000000000, pci: "0000:07:00.0", numa: 0, cpus: "0-19,40-59"},
  {uuid: GPU-3c810002-0000-4000-8000-000000000000, pci: "0000:0a:00.0", numa: 0, cpus: "0-19,40-59"},
  {uuid: GPU-4c810003-0000-4000-8000-000000000000, pci: "0000:0b:00.0", numa: 0, cpus: "0-19,40-59"},
  {uuid: GPU-5c810004-0000-4000-8000-000000000000, pci: "0000:85:00.0", numa: 1, cpus: "20-39,60-79"},
  {uuid: GPU-6c810005-0000-4000-8000-000000000000, pci: "0000:86:00.0", numa: 1, cpus: "20-39,60-79"},
  {uuid: GPU-7c810006-0000-4000-8000-000000000000, pci: "0000:89:00.0", numa: 1, cpus: "20-39,60-79"},
  {uuid: GPU-8c810007-0000-4000-8000-000000000000, pci: "0000:8a:00.0", numa: 1, cpus: "20-39,60-79"}]
