# A full fine-tune of a sharded model, which ends up in the folder "model".
name: full
count: 2
command: [python3, full.py]
resources: {cpus: 1}
env: {OMP_NUM_THREADS: 1, HF_HUB_OFFLINE: 1}
sync: [full.py, tiny.py]
federate:
  rounds: 3
  output: model
