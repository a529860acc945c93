#!/bin/bash
# srun starts this once on each node. The first is Ray's head, and runs the arguments as the driver.
set -eu
export RAY_ADDRESS=$MASTER_ADDR:$MASTER_PORT RAY_USAGE_STATS_ENABLED=0
# Others may use the same nodes, so this cluster asks for a token.
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$FEDSUB_STATE/token.$SLURM_JOB_ID
head_is_up=$FEDSUB_STATE/up.$SLURM_JOB_ID
driver_is_done=$FEDSUB_STATE/done.$SLURM_JOB_ID

# Ray's daemons get a process group of their own. `ray stop` would also end those of your other jobs.
start_ray() {
	set -m
	ray start --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory=200000000 --dashboard-agent-listen-port=0 "$@" &
	daemons=$!
	set +m
	trap stop_ray EXIT
	wait "$daemons"
}

stop_ray() {
	kill -TERM -- "-$daemons" 2>/dev/null || return 0
	for _ in {1..10}; do
		kill -0 -- "-$daemons" 2>/dev/null || return 0
		sleep 1
	done
	kill -KILL -- "-$daemons" 2>/dev/null || true
}

await() { until [[ -e $1 ]]; do sleep 1; done; }

if [[ $SLURMD_NODENAME == "$FEDSUB_FIRST_NODE" ]]; then
	(umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH")
	start_ray --head --port="$MASTER_PORT" --include-dashboard=false
	touch "$head_is_up"
	"$@"
	touch "$driver_is_done"
else
	await "$head_is_up"
	start_ray --address="$RAY_ADDRESS"
	await "$driver_is_done"
fi
