count: 4
command: python train.py
sweep: {LR: [0.1, 0.01]}
federate: {rounds: 3, strategy: fedadam, keep: {best: 1, metric: loss, mode: min}, evaluate: {command: python train.py}}
