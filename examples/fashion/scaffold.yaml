# Control variates correct the drift of clients that each have two classes.
name: scaffold
count: 2
command: [python3, scaffold.py]
resources: {cpus: 1}
env: {SPLIT: two-classes, LR: 0.01, OMP_NUM_THREADS: 1}
sync: [scaffold.py, fedavg.py, fashion.py]
federate:
  rounds: 100
  clients: 100
  fraction: 0.1
  strategy: {command: [python3, scaffold.py, strategy]}
  evaluate: {command: [python3, fedavg.py, evaluate], every: 10}
