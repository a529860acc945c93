# Workers that start and restart together, and find each other through MASTER_ADDR.
name: regression
env: {OMP_NUM_THREADS: 1}
groups:
  train:
    gang: ddp
    count: 2
    command: [python3, regression.py]
    resources: {cpus: 1}      # add gpus: 1 to use NCCL
