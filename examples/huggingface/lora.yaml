# LoRA with Hugging Face's Trainer. The adapter ends up in the folder "adapter".
name: lora
count: 2
command: [python3, lora.py]
resources: {cpus: 1}          # add gpus: 1 to train on GPUs
env: {OMP_NUM_THREADS: 1, HF_HUB_OFFLINE: 1}
sync: [lora.py, tiny.py]
federate:
  rounds: 5
  output: adapter
