# shellcheck shell=sh
# Ending a command whose client has gone.

# members SESSION prints the processes of a session that are still alive.
members() {
  cat /proc/[0-9]*/stat 2>/dev/null |
    awk -v session="$1" '{ pid = $1; sub(/.*\) /, "") } $4 == session && $1 != "Z" { print pid }'
}

# attached PID tells an SSH command from a daemon that it started, which has let go of sshd's pipes.
attached() {
  for stream in "/proc/$1/fd/0" "/proc/$1/fd/1" "/proc/$1/fd/2"; do
    if [ -p "$stream" ] || [ -S "$stream" ]; then return 0; fi
  done
  return 1
}

# end_session SESSION gives its processes ten seconds to clean up.
# shellcheck disable=SC2086 # the list is split on purpose
end_session() {
  left=$(members "$1")
  [ -n "$left" ] || return 0
  kill -TERM $left 2>/dev/null || :
  for pause in 0.1 0.2 0.7 1 2 2 2 2; do
    sleep "$pause" 2>/dev/null || sleep 1
    left=$(members "$1")
    [ -n "$left" ] || return 0
  done
  kill -KILL $left 2>/dev/null || :
}

# end_marked MARK ends each session whose first process bears the mark. A session has that process's number.
end_marked() {
  # shellcheck disable=SC2013 # these paths have no spaces
  for file in $(grep -lsF "$1" /proc/[0-9]*/cmdline /proc/[0-9]*/environ); do
    pid=${file%/*}
    pid=${pid##*/}
    if attached "$pid"; then end_session "$pid"; fi
  done
  rm -f /var/tmp/devbox-shutdown-* 2>/dev/null || : # a script takes the signal for a shutdown
}

# end_siblings ends the other sessions of this SSH connection. Their first processes have the same parent as this one's.
end_siblings() {
  # shellcheck disable=SC2013 # numbers
  for pid in $(cat /proc/[0-9]*/stat 2>/dev/null | awk -v self=$$ '
    { pid = $1; sub(/.*\) /, "") }
    pid == self { own = $4 }
    pid == $4 { parent[pid] = $2 }
    END { for (pid in parent) if (pid != own && parent[pid] == parent[own] && parent[own] > 1) print pid }'); do
    end_session "$pid"
  done
}
