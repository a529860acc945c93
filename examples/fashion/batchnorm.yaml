# A per-round script that uses only torch.load and torch.save. The model stays a .pt file.
name: batchnorm
count: 2
command: [python3, batchnorm.py]
resources: {cpus: 1}          # add gpus: 1 to train on GPUs
env: {STEPS: 100, OMP_NUM_THREADS: 1}
sync: [batchnorm.py, fashion.py]
federate:
  rounds: 10
  init: {command: [python3, batchnorm.py, init], format: pt}
  evaluate: {command: [python3, batchnorm.py, evaluate], every: 2}
