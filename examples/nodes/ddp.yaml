# Two federated workers. Each is a torchrun job on two nodes, with two processes on each.
name: ddp
count: 2
resources: {nodes: 2, cpus: 2}      # for each node
env: {OMP_NUM_THREADS: 1}
command: >-
  srun torchrun --nnodes 2 --nproc-per-node 2
  --rdzv-backend c10d --rdzv-endpoint "$MASTER_ADDR:$MASTER_PORT" ddp.py
federate: {rounds: 3}
