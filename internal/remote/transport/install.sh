# shellcheck shell=sh disable=SC2154
# Runs on the far side with name, crc and size set, and the binary's arguments in "$@".
# Each version has a folder of its own, so that installing one never disturbs another that is running.
say() { printf '\nfedsub-shell %s\n' "$1"; }
whole() { [ -f "$1" ] && [ "$(cksum <"$1" | { read -r a b _ && echo "$a $b"; })" = "$crc $size" ]; }
fail() {
	rm -f "$new"
	say failed
	exit 1
}
top=$HOME/.fedsub
binary=$top/bin/$name/fedsub
new=$binary.$$
(umask 077 && mkdir -p "$top/bin/$name") || fail
if ! { [ -x "$binary" ] && whole "$binary"; }; then
	true >"$new" || fail
	say send
	# The stream goes on after the binary, and POSIX has no command that reads an exact count from a
	# pipe. So dd is never asked for more reads than the remaining bytes are sure to satisfy.
	have=0
	while [ "$have" -lt "$size" ]; do
		dd bs=32768 count=$(((size - have + 32767) / 32768)) >>"$new" 2>/dev/null || fail
		now=$(($(wc -c <"$new")))
		[ "$now" -gt "$have" ] || fail
		have=$now
	done
	{ whole "$new" && chmod 700 "$new" && mv -f "$new" "$binary"; } || fail
fi
# A rental's watchdog falls back on this name.
ln -sf "bin/$name/fedsub" "$top/fedsub.$$" && mv -f "$top/fedsub.$$" "$top/fedsub"
touch "$top/bin/$name"
find "$top/bin"/* -prune -mtime +90 -exec rm -rf {} + 2>/dev/null
say ready
exec "$binary" "$@"
