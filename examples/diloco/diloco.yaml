# Many local steps, then an outer step with Nesterov momentum.
name: diloco
count: 2
command: [python3, diloco.py]
resources: {cpus: 1}          # add gpus: 1 to train on GPUs
env: {STEPS: 25, LR: 0.001, OMP_NUM_THREADS: 1}
sync: [diloco.py]
federate:
  rounds: 20
  strategy: {name: diloco, lr: 0.7, momentum: 0.5}   # the baseline: fedavg
  evaluate: {command: [python3, diloco.py, evaluate], every: 2}
  keep: {last: 2, best: 1, metric: held_out_loss, mode: min}
