# Four clients on two workers. Each client's BatchNorm layer follows it, and it scores on its own images.
name: fedbn
count: 2
command: [python3, fedbn.py]
resources: {cpus: 1}
env: {OMP_NUM_THREADS: 1}
sync: [fedbn.py, fedavg.py, fashion.py]
federate:
  rounds: 10
  clients: 4
  evaluate: {clients: all}
