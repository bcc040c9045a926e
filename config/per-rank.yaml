# One process for each GPU, as under `srun --ntasks-per-node=8` or `mpirun`. Every rank reads this file.
groups:
  rank:
    devices: per_rank
    count: 1
    expect: {min_free_memory: 90%, min_memory_efficiency: 20%}
    streams:
      compute: 1
      collectives: {priority: high}
    pools:
      main: {limit: 85%}  # Leaves free memory for NCCL's buffers.
