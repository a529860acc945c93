#!/bin/sh
# The first process of a machine. The arguments after the fifth are paths to hide.
set -e
home=$1 name=$2 sshd=$3 address=$4 drop_root=$5
shift 5
image_path=$PATH
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
system=/root/.machine

# Nothing may be made in this computer's own /, so a machine with further folders gets a / of its own.
if [ -s "$home/.machine/folders" ]; then
	new=$home/.machine/top
	mkdir -p "$new"
	mount -n -t tmpfs --make-unbindable top "$new"
	for path in /*; do
		if [ -L "$path" ]; then
			cp -P "$path" "$new"
		elif [ -d "$path" ]; then
			mkdir "$new$path"
			mount -n --rbind "$path" "$new$path"
		fi
	done
	while read -r target && read -r source; do
		mkdir -p "$new$target"
		mount -n --bind "$source" "$new$target"
	done <"$home/.machine/folders"
	mkdir "$new/.old"
	cd "$new"
	pivot_root . .old
	umount -n -l /.old
fi

# The home goes first, since it may lie in a folder that is about to be hidden.
mount -n --bind "$home" /root
cd /root
mount -n --bind $system/passwd /etc/passwd
[ ! -e /etc/shadow ] || mount -n --bind $system/shadow /etc/shadow
[ ! -d $system/net ] || [ ! -d /sys/class/net ] || mount -n --bind $system/net /sys/class/net
for path; do
	if [ -d "$path" ]; then
		mount -n -t tmpfs -o ro,size=4k hidden "$path"
	elif [ -e "$path" ]; then
		mount -n --bind /dev/null "$path"
	fi
done
hostname "$name" || echo "$name" >/proc/sys/kernel/hostname
[ -n "$drop_root" ] || mkdir -p /run/sshd

# shellcheck disable=SC2086 # drop_root is a command prefix
{
	{ env -i $drop_root "$sshd" -D -e -f $system/sshd_config -o "ListenAddress=$address" || kill -TERM 1; } &
	PATH=$image_path $drop_root /bin/sh $system/onstart >$system/onstart.log 2>&1 &
}
# Waiting also reaps orphans. The input ends when the creator closes it or dies.
trap 'exit 1' TERM
exec 3<&0
cat <&3 >/dev/null &
wait $!
