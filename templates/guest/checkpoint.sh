# shellcheck shell=sh
# Readying a guest for a checkpoint, and waking it: as the machine that was saved, or as a restored one.

waiter_file=/run/devbox-waiter.pid login_file=/run/devbox-login.pid

# prepare_checkpoint PROGRAM starts the Python program that waits for a restore, and prints "waiting" if it could.
prepare_checkpoint() {
  note_login
  for python in python3 /usr/libexec/platform-python; do
    if has "$python" && "$python" -ISc "$1" "$waiter_file" 2>/dev/null; then
      echo waiting
      return
    fi
  done
}

# note_login notes the sshd process that serves this connection.
note_login() {
  pid=$$
  while [ "$pid" -gt 1 ]; do
    read -r stat <"/proc/$pid/stat"
    case $stat in "$pid (sshd"*) break ;; esac
    stat=${stat##*) ? }
    pid=${stat%% *}
  done
  echo "$pid" >"$login_file"
}

# end_waiter returns once the waiter has reseeded the kernel. It fails if there is none.
end_waiter() {
  read -r waiter <"$waiter_file" && kill -USR1 "$waiter" || return 1
  while kill -0 "$waiter" 2>/dev/null && [ -e "$waiter_file" ]; do :; done
  [ ! -e "$waiter_file" ]
}

# wake_saved lets the machine go on after its checkpoint.
wake_saved() { end_waiter 2>/dev/null || :; }

# wake_restored SEED
wake_restored() {
  printf '%s' "$1" >/dev/urandom
  end_waiter
  # The other end of the saved connection is gone, and the guest would not notice for hours.
  read -r pid <"$login_file"
  if [ "$pid" -gt 1 ]; then kill "$pid" 2>/dev/null || :; fi
}

# forget_neighbours drops the hardware addresses that the guest has learned. A network that is made anew has others.
forget_neighbours() { ip neigh flush all >/dev/null 2>&1 || :; }
