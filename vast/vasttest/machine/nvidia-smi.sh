#!/bin/sh
# A stand-in for nvidia-smi. It answers -L and CSV queries from the files gpus and apps.
system=/root/.machine
if [ -e $system/broken ]; then
	echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
	exit 9
fi
if [ ! -s $system/gpus ]; then
	echo "No devices were found"
	exit 6
fi
# select_fields FILE COLUMNS FIELDS prints the fields of a file that has those columns.
select_fields() {
	awk -F ', ' -v columns="$2" -v fields="$3" '
		BEGIN {
			for (i = split(columns, column, ","); i > 0; i--) at[column[i]] = i
			n = split(fields, field, ",")
			for (i = 1; i <= n; i++) if (!(field[i] in at)) {
				printf "Field \"%s\" is not a valid field to query.\n", field[i]
				exit 2
			}
		}
		{ for (i = 1; i <= n; i++) printf "%s%s", $at[field[i]], (i < n ? ", " : "\n") }' "$1"
}
for argument; do
	case $argument in
	--query-gpu=*) select_fields $system/gpus index,uuid,name,memory.total,memory.used,utilization.gpu "${argument#*=}" ;;
	--query-compute-apps=*) select_fields $system/apps gpu_uuid,pid "${argument#*=}" ;;
	*) continue ;;
	esac
	exit
done
awk -F ', ' '{ printf "GPU %s: %s (UUID: %s)\n", $1, $3, $2 }' $system/gpus
