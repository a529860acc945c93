#!/bin/sh
# A rental's start script. vast runs it at every start of the container. OnStart drops the comment
# lines and the indentation, to stay under vast's limit of 4096 bytes.
: "${HOME:=/root}"
export HOME
# Until this file exists, a hook in .bashrc sends every SSH command into tmux.
: >"$HOME/.no_auto_tmux"
key=@KEY@
api=@URL@
lease=@LEASE@
dir=$HOME/.fedsub
umask 077
mkdir -p "$dir" "$HOME/.ssh"

# SSH commands do not get the container's variables, such as the image's PATH.
(
	unset CONTAINER_API_KEY
	cat /proc/self/environ >"$dir/env.new" && mv "$dir/env.new" "$dir/env"
)
[ -s "$dir/lease" ] || echo "$lease" >"$dir/lease"

# Some hosts leave an unfinished line in authorized_keys, or owners and modes that sshd rejects.
cat >"$dir/admit.sh" <<'ADMIT'
keys=$HOME/.ssh/authorized_keys
mkdir -p "$HOME/.ssh"
grep -qsxF "$1" "$keys" || printf '\n%s\n' "$1" >>"$keys"
chown "$(id -u):$(id -g)" "$HOME" "$HOME/.ssh" "$keys"
chmod go-w "$HOME"
chmod 700 "$HOME/.ssh"
chmod 600 "$keys"
ADMIT

cat >"$dir/watchdog.new" <<'END'
cd "$1" || exit
export VAST_URL="$2"
lease=$3
url=$2/api/v0/instances/$CONTAINER_ID/
# Makes one request with each client in turn: slim images lack some, and busybox's wget has no DELETE.
# printf is built in, so the key is never an argument of any process.
keyed_curl() { printf 'header = "Authorization: Bearer %s"\n' "$CONTAINER_API_KEY" | curl -q -s -m 20 -K - "$@" "$url"; }
ask() {
	keyed_curl -f -X "$1" ||
		{ printf 'header = Authorization: Bearer %s\n' "$CONTAINER_API_KEY" >wgetrc && wget --config=wgetrc -q -T 20 -t 1 -O - --method="$1" "$url"; } ||
		python3 -c 'import os,sys,urllib.request as u;r=u.Request(sys.argv[2],method=sys.argv[1],headers={"Authorization":"Bearer "+os.environ["CONTAINER_API_KEY"]});print(u.urlopen(r,timeout=20).read().decode())' "$1" "$url"
	rm -f wgetrc
}
say() { echo "$2" >"$1.$$" && mv "$1.$$" "$1"; }
whole() { case $1 in '' | *[!0-9]* | 0?* | ????????????*) return 1 ;; esac; }
# The seconds used are kept on disk with the time of their last count, so a restart, and the time
# spent stopped, do not extend the lease.
read -r used last <used
whole "$used" && whole "$last" || { used=0; last=$(date +%s); }
tries=0
next=0
rm -f watchdog
while :; do
	now=$(date +%s)
	# A clock that was set back, or could not be read, still costs the second slept.
	whole "$now" || now=$((last + 1))
	used=$((used + (now < last ? 1 : now - last)))
	last=$now
	read -r renewed <lease
	whole "$renewed" && [ "$renewed" -gt "$lease" ] && lease=$renewed
	say used "$used $last"
	if [ "$used" -ge "$lease" ]; then
		# Only the end of the container shows that this worked. vast allows one destroy in 3 seconds.
		case $(ask DELETE) in *'"success"'*true*) ;; *) ./fedsub self-destroy ;; esac
		sleep 3
	elif [ -z "$CONTAINER_API_KEY" ] || [ -z "$CONTAINER_ID" ]; then
		say watchdog 'the host gave the instance no API key'
	elif [ "$tries" -ge 0 ] && [ "$used" -ge "$next" ]; then
		case $(ask GET) in *'"id"'*) ;; *) ./fedsub self-destroy --check ;; esac
		# An API that is busy says nothing about this instance, so only a refusal or no answer counts.
		# fedsub tells which it is, and until that has arrived (127), curl does.
		case $? in
		0) say watchdog ok && tries=-1 ;;
		1) tries=$((tries + 1)) ;;
		127) case $(keyed_curl -o /dev/null -w '%{http_code}') in 000 | 40?) tries=$((tries + 1)) ;; esac ;;
		esac
		[ "$tries" -lt 3 ] || say watchdog 'the instance cannot reach the API with its own key'
		next=$((used + $(date +%s) - now + (tries < 3 ? 3 : 30)))
	fi
	sleep 1
	# vast rewrites the file from time to time.
	grep -qsxF "$4" "$HOME/.ssh/authorized_keys" || sh admit.sh "$4"
done
END
mv "$dir/watchdog.new" "$dir/watchdog.sh"
detach=$(command -v setsid || command -v nohup)
$detach sh "$dir/watchdog.sh" "$dir" "$api" "$lease" "$key" </dev/null >/dev/null 2>&1 &

# The key goes in last, so whoever can log in finds the files above.
sh "$dir/admit.sh" "$key"
