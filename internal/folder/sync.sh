#!/bin/sh
# The guest's side of a sync. It greets, then runs one line of input at a time
# and ends each answer with the marker. The host waits for every
# answer, and a line cut short is never run, so a host that dies leaves each
# step either done or not begun.
folder=$1
state=$HOME/.local/state/devbox/sync/$2
marker=$3

# GNU tar would read backslashes in names as escapes. Others ignore TAR_OPTIONS.
export LC_ALL=C TAR_OPTIONS='--no-unquote --warning=no-timestamp'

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

# commit TOKEN unpacks the spool, and marks the record's last batch as done.
commit() {
	trap '' HUP TERM # Once begun, it outlasts an interrupted host.
	if [ -s "$state/spool" ]; then
		echo $$ >"$state/busy"
		umask 0 # BusyBox applies it in spite of -p.
		tar -xpof "$state/spool"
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

umask 022
made=
[ -d "$folder" ] || { made=yes && mkdir -p "$folder" 2>/dev/null; }
if ! [ -w "$folder" ] || ! cd "$folder" 2>/dev/null; then
	printf '\ndenied %s:%s' "$(id -u)" "$(id -g)"
	answer
	exit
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
printf '\nready %s' "$token"
answer

while IFS= read -r line; do
	eval "$line" || exit
	answer
done
