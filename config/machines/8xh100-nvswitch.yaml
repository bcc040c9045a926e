# Eight H100s behind NVSwitches, on two sockets.
version: 1
host: h100-nvswitch
driver: 580.95.05
cuda: 13.0

defaults:
  model: NVIDIA H100 80GB HBM3
  compute: 9.0
  memory: 81559MiB
  free_memory: 81080MiB
  multiprocessors: 132
  threads_per_multiprocessor: 2048
  ecc: true
  mig: false
  compute_mode: shared
  pcie_gen: 5
  pcie_width: 16
  nvlinks: 18
  switch_nvlinks: 18
  processes: 0
  needs_reset: false
  remap_failed: false
  fabric_ready: true
  uncorrectable_ecc_errors: 0
  hardware_slowdown: false

connections:
  - {nvlinks: 18, path: SYS, peer_access: true, atomics: true}
  - {within: 0-3, path: NODE}
  - {within: 4-7, path: NODE}

gpus: [
  {uuid: GPU-1a810000-0000-4000-8000-000000000000, pci: "0000:1b:00.0", numa: 0, cpus: "0-55,112-167"},
  {uuid: GPU-2a810001-0000-4000-8000-000000000000, pci: "0000:43:00.0", numa: 0, cpus: "0-55,112-167"},
  {uuid: GPU-3a810002-0000-4000-8000-000000000000, pci: "0000:52:00.0", numa: 0, cpus: "0-55,112-167"},
  {uuid: GPU-4a810003-0000-4000-8000-000000000000, pci: "0000:61:00.0", numa: 0, cpus: "0-55,112-167"},
  {uuid: GPU-5a810004-0000-4000-8000-000000000000, pci: "0000:9d:00.0", numa: 1, cpus: "56-111,168-223"},
  {uuid: GPU-6a810005-0000-4000-8000-000000000000, pci: "0000:c3:00.0", numa: 1, cpus: "56-111,168-223"},
  {uuid: GPU-7a810006-0000-4000-8000-000000000000, pci: "0000:d1:00.0", numa: 1, cpus: "56-111,168-223"},
  {uuid: GPU-8a810007-0000-4000-8000-000000000000, pci: "0000:df:00.0", numa: 1, cpus: "56-111,168-223"}]
