# A Lightning Trainer in each worker. The weights end up in classifier.pt.
name: lightning
count: 2
command: [python3, classifier.py]
resources: {cpus: 1}          # add gpus: 1 to train on GPUs
env: {OMP_NUM_THREADS: 1}
sync: [classifier.py]
federate:
  rounds: 5
  output: classifier.pt
