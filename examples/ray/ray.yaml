# A Ray cluster that lasts as long as its driver, inside one Slurm job.
name: ray
resources: {nodes: 2, cpus: 2, memory: 4G}      # for each node
retries: 0
command: srun --kill-on-bad-exit bash node.sh python3 driver.py
