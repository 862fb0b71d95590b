# shellcheck shell=sh
# Readying a guest for a checkpoint, and waking it: as the machine that was saved, or as a restored one.

wake_pipe=/run/devbox-wake waiter_file=/run/devbox-wake.pid

# prepare_checkpoint USER leaves the agent to wait for a restore, and prints "waiting" if it could.
prepare_checkpoint() {
  find_login
  umask 022
  # shellcheck disable=SC2154 # leave_agent sets it
  if leave_agent await-wake "$1" "$login" 2>/dev/null; then echo "$waiter" >"$waiter_file" && echo waiting; fi
}

# find_login sets login to the id of the sshd process that serves this connection, or to 1.
find_login() {
  login=$$
  while [ "$login" -gt 1 ]; do
    read -r stat <"/proc/$login/stat"
    case $stat in "$login (sshd"*) break ;; esac
    stat=${stat##*) ? }
    login=${stat%% *}
  done
}

# wake_guest saved|restored SECONDS SEED returns once the program has set the clock and reseeded the kernel.
wake_guest() {
  read -r waiter <"$waiter_file"
  [ -p "$wake_pipe" ]
  echo "$*" 1<>"$wake_pipe"
  # With hidepid, /proc shows a user no other's processes.
  while [ -p "$wake_pipe" ] && [ -d "/proc/$waiter" ]; do :; done
  [ ! -p "$wake_pipe" ] || sleep 3
  [ ! -p "$wake_pipe" ] || { echo 'the program that waits for the restore has ended' >&2 && return 1; }
}
