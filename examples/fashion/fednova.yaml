# Clients train for one, two or three epochs, and the strategy makes up for that.
name: fednova
count: 2
command: [python3, fednova.py]
resources: {cpus: 1}
env: {SPLIT: two-classes, LR: 0.01, OMP_NUM_THREADS: 1}
sync: [fednova.py, fedavg.py, fashion.py]
federate:
  rounds: 100
  clients: 100
  fraction: 0.1
  strategy: {command: [python3, fednova.py, strategy]}
  evaluate: {command: [python3, fedavg.py, evaluate], every: 10}
