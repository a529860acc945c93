name: Zoë's 100% run 🚀
backend: slurm
priority: -3
snapshot: true
queue_timeout: 24h
command: python train.py --out "$FEDSUB_OUTPUT"
setup: |
  module load cuda
workdir: data
env: {LR: 0.010}
resources: {cpus: 2, memory: 8G, gpus: 0.25, gpu_type: a100}
time: 4:00:00
checkpoint: true
retries: 5
on_failure: continue
container: {image: torch.sif, runtime: apptainer, mounts: [/data, "data:/in:ro"], options: [--no-home]}
slurm: {partition: gpu, account: acct, qos: high, constraint: ib|eth, nodelist: "a[1-2]", exclude: a3,
        begin: "22:00", deadline: 2030-01-01 08:00, placement: pack, mem_per_cpu: true, options: [--reservation=x]}
sync: [train.py, data/]
outputs: [results/]
precheck: true
progress: ['ep(?P<epoch>\d+)']
groups:
  train: {count: 4, after: [prepare]}
  prepare: {command: [./prepare.sh, 010, ""], resources: {gpus: 0}, container: null, gang: pre, leader: true}
sweep: {SEED: [7]}
federate:
  group: train
  rounds: 20
  init: model.safetensors
  strategy: {name: fedadam, lr: 0.2, beta1: 0, beta2: 0.95, tau: 0.01, clip: 5, buffers: ["*.scale"]}
  quorum: 3
  grace: 0
  timeout: 30m
  idle_timeout: 5m
  clients: 100
  fraction: 0.1
  seed: 9223372036854775807
  pin: {0: [slurm], 010: [box1, hosts]}
  evaluate: {command: python eval.py, every: 5, resources: {cpus: 8}}
  keep: {last: 1, best: 3, metric: val_Loss}
burst:
  to: [vast, hosts]
  after: 2m
  budget: 25
  max_price: 0.60
  min_workers: 1
  max_workers: 2
  image: me/torch:2
  setup: pip install x
  gpu: {names: [RTX 4090], min_vram: 24G, min_cuda: 12.4}
  disk: 64G
  boot_timeout: 10m
  min_reliability: 99%
  interruptible: yes
  max_output: 512M
