#!/bin/sh
# fedsub's srun, for the command of a worker. The worker is a task of a step already, so Slurm's srun
# would wait for ever for what that step holds. This one runs a single task in place.

# A job that the command submits inherits its PATH, and needs Slurm's srun.
slurms_srun() {
	fedsub_path=:$PATH:
	while case $fedsub_path in *:"${0%/*}":*) true ;; *) false ;; esac do
		fedsub_path=${fedsub_path%%:"${0%/*}":*}:${fedsub_path#*:"${0%/*}":}
	done
	fedsub_path=${fedsub_path#:}
	PATH=${fedsub_path%:}
	unset SLURM_WAIT
	exec srun "$@"
}

refuse() {
	echo "fedsub: $1: inside a worker, srun runs one task with all that the worker has." \
		"Leave the option out, and set resources in the spec. For several tasks, set resources.nodes or resources.tasks_per_node." >&2
	exit 2
}

# check OPTION VALUE refuses an option that asks for anything else than the worker is.
check() {
	case $1=$2 in
	-n=1 | --ntasks=1 | -N=1 | --nodes=1 | --ntasks-per-node=1 | --export=ALL | --mpi=none) ;;
	-c="${SLURM_CPUS_PER_TASK:-1}" | --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}") ;;
	--cpu-bind=* | --cpu_bind=* | --kill-on-bad-exit=* | -J=* | --job-name=*) ;;
	*) refuse "srun $1 $2" ;;
	esac
}

if [ "${SLURM_JOB_ID:-none}" != "${FEDSUB_SRUN_JOB:-}" ]; then
	slurms_srun "$@"
fi
while [ $# -gt 0 ]; do
	case $1 in
	-V | --version | -h | --help | --usage) slurms_srun "$1" ;;
	-u | --unbuffered | -K | -K[01] | --kill-on-bad-exit | -Q | --quiet | -v | --verbose | -l | --label | --overlap) ;;
	--)
		shift
		break
		;;
	--*=*) check "${1%%=*}" "${1#*=}" ;;
	-[nNcJ] | --ntasks | --nodes | --ntasks-per-node | --cpus-per-task | --export | --mpi | --cpu-bind | --job-name)
		check "$1" "${2:-}"
		[ $# -eq 1 ] || shift
		;;
	-[nNcJ]*) check "${1%"${1#-?}"}" "${1#-?}" ;;
	-*) refuse "srun $1" ;;
	*) break ;;
	esac
	shift
done
if [ $# -eq 0 ]; then
	echo "fedsub: srun was given no program to run" >&2
	exit 2
fi
# Slurm's srun also finds a program in the working folder.
if ! command -v "$1" >/dev/null && [ -x "./$1" ]; then
	fedsub_program=./$1
	shift
	exec "$fedsub_program" "$@"
fi
exec "$@"
