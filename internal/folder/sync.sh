#!/bin/sh
# The guest's side of a sync. It greets, then runs one line of input at a time
# and ends each answer with the marker. The host waits for every
# answer, and a line cut short is never run, so a host that dies leaves each
# step either done or not begun.
folder=$1
state=$HOME/.local/state/devbox/sync/$2
marker=$3

# GNU tar would read backslashes in names as escapes. Others ignore TAR_OPTIONS.
export state LC_ALL=C TAR_OPTIONS='--no-unquote --warning=no-timestamp'

answer() { printf '\n%s\n' "$marker"; }

# receive FILE SIZE appends input to a file. It exits on a fault, or the rest
# of the data would be taken for commands.
receive() {
	said=$(dd bs="$2" count=1 iflag=fullblock 2>&1 >>"$state/$1") && return
	printf '%s\n' "$said" >&2
	: >"$state/spool"
	exit 1
}

# The token names the record's content, so it is void while that changes.
void() { : >"$state/token"; }

# commit TOKEN [z] unpacks the spool, and marks the record's last batch as done.
commit() {
	trap '' HUP TERM # Once begun, it outlasts an interrupted host.
	if [ -s "$state/spool" ]; then
		echo $$ >"$state/busy"
		umask 0 # BusyBox applies it in spite of -p.
		tar "-x${2}pof" "$state/spool"
		status=$?
		umask 077
		: >"$state/spool"
		[ $status = 0 ] || exit 1
	fi
	echo 'done' >>"$state/record" && echo "$1" >"$state/token" && : >"$state/busy" && trap - HUP TERM
}

# busy tells whether the shell of an interrupted sync is still unpacking. The
# open file tells that shell from a later process with the same id.
busy() {
	# shellcheck disable=SC3013 # Every sh of a Linux guest has -ef.
	read -r pid <"$state/busy" && [ "/proc/$pid/fd/9" -ef "$state/busy" ]
}

# pair ID comes before a two-way sync changes anything. The host keeps the same id.
pair() {
	: >"$state/flushed" && echo "$1 $boot" >"$state/pair" && unflushed=$1
}

# flush notes, in the background, when all that was done under the last id is on the disk.
flush() {
	[ -n "$unflushed" ] || return 0
	exec 8>>"$state/flushed"
	{ sync && echo "$unflushed" >&8 && sync; } </dev/null >/dev/null 2>&1 9>&- &
	unflushed=
}

# rest comes between two passes. It leaves the folder free to be unmounted.
rest() { cd / && flush; }

# paired prints the id, unless a power cut may have undone what was done under it.
paired() {
	[ -s "$state/pair" ] && read -r id id_boot <"$state/pair" || return 0
	if [ "$id_boot" = "$boot" ] || grep -qxF "$id" "$state/flushed" 2>/dev/null; then
		printf %s "$id"
	fi
}

# greet enters the folder, and prints "denied UID:GID" or "ready TOKEN:GZIP:PAIR".
greet() {
	umask 022
	made=
	[ -d "$folder" ] || { made=yes && mkdir -p "$folder" 2>/dev/null; }
	if ! [ -w "$folder" ] || ! cd "$folder" 2>/dev/null; then
		printf '\ndenied %s:%s' "$(id -u)" "$(id -g)"
		return
	fi

	umask 077
	[ -d "$state" ] || mkdir -p "$state" || exit
	exec 9>>"$state/busy"
	waited=0
	while busy; do
		if [ $((waited += 1)) -gt 300 ]; then
			echo "process $pid is still unpacking an earlier sync" >&2
			exit 1
		fi
		sleep 1
	done
	[ ! -s "$state/spool" ] || rm -f "$state/spool" || exit

	token=
	if [ -z "$made" ] && [ -s "$state/record" ] && [ -s "$state/token" ]; then
		read -r token <"$state/token"
	fi
	printf '\nready %s:' "$token"
	! command -v gzip >/dev/null || printf gzip
	printf :
	paired
}

# scan FIND-ARGUMENTS prints "TYPE INODE SIZE CTIME NAME//" for all that they select.
# Only GNU's find can do so by itself, which is much faster. Each field costs time, so a folder gets none.
scan() {
	find "$@" \( -type d -printf 'd 0 0 0 %p//\n' -o -printf '- %i %s %C@ %p//\n' \) 2>/dev/null ||
		find . -maxdepth 0 -printf '' 2>/dev/null ||
		find "$@" -exec stat -c '%A %i %s %.9Z %n//' {} + 2>/dev/null || :
}

# A listing's halves are kept in memory where the login has a folder there, which is faster than a disk.
half=$state/half
[ ! -w "${XDG_RUNTIME_DIR:-}" ] || half=$XDG_RUNTIME_DIR/devbox-sync-$2-half

# sum_halves prints the sums of two listings, or nothing if there was no room for them.
sum_halves() {
	set -- "${half}0" "${half}1"
	{ echo // >>"$1" && echo // >>"$2" && { md5sum "$@" || sha256sum "$@"; }; } 2>/dev/null || rm -f "$@" || :
}

boot=unknown unflushed=
[ ! -r /proc/sys/kernel/random/boot_id ] || read -r boot </proc/sys/kernel/random/boot_id
trap flush EXIT

greet
answer
while IFS= read -r line; do
	eval "$line" || exit
	answer
done
