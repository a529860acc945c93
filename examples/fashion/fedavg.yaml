# 100 clients, of which 10 train in each round, served by two resident workers.
name: fedavg
count: 2
command: [python3, fedavg.py]
resources: {cpus: 1}          # add gpus: 1 to train on GPUs
env:
  SPLIT: iid                  # or two-classes
  MU: 0                       # above 0: FedProx
  OMP_NUM_THREADS: 1
sync: [fedavg.py, fashion.py]
federate:
  rounds: 100
  clients: 100
  fraction: 0.1
  evaluate: {command: [python3, fedavg.py, evaluate], every: 10}
  keep: {last: 2, best: 1, metric: accuracy, mode: max}
