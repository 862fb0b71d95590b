# shellcheck shell=sh
# A shell provisioner's script. It needs profile.sh.

# prepare_job SCRIPT START writes the script, and the text that starts it, where only their user can read them.
prepare_job() {
  file=$(mktemp) || exit
  trap 'rm -f "$file" "$file.start" "$file.out"' EXIT
  printf %s "$1" >"$file" || exit
  (set -C && umask 077 && printf %s "$2" >"$file.start" && mkfifo "$file.out") || exit
  # A server that the script leaves behind keeps its output. When devbox has hung up, the second cat spares it a SIGPIPE.
  { cat; exec cat >/dev/null; } <"$file.out" 2>/dev/null &
  exec 8>"$file.out"
}

# run_job sets status. Only the script's output goes to descriptor 8. Standard error stays sshd's pipe, for end_marked to see.
# shellcheck disable=SC2016
run_job() {
  shutdown_note=
  trap 'reached=yes; note_shutdown' TERM HUP
  trap : PIPE # in a shutdown sshd may go first, and the shell's word on the killed script would end the shell too
  export DEVBOX_START="$file.start"
  with_profile 'exec sh "$DEVBOX_START"' >/dev/null
  status=$?
  [ -z "$reached" ] || return 0
  without_profile 'exec sh "$DEVBOX_START"' >/dev/null 2>&8
  status=$?
}

# note_shutdown leaves word that this boot ended in order, and not in a crash.
note_shutdown() {
  read -r boot </proc/sys/kernel/random/boot_id
  shutdown_note=/var/tmp/devbox-shutdown-$boot
  : >>"$shutdown_note"
}

# await_sleepers waits for each short sleep that the script has left behind, as in: (sleep 5; reboot) &
await_sleepers() {
  [ "$status" = 0 ] || return 0
  sleep 1
  # shellcheck disable=SC2013 # numbers
  for pid in $(cat /proc/$$/stat /proc/[0-9]*/stat 2>/dev/null |
    awk '{ pid = $1; name = $2; sub(/.*\) /, "") } NR == 1 { since = $20 } name == "(sleep)" && $20 >= since { print pid }'); do
    while tr '\0' ' ' <"/proc/$pid/cmdline" | grep -qE 'sleep [1-5]?[0-9](\.[0-9]*)?s? $'; do sleep 2; done 2>/dev/null
  done
  sleep 1
}

# end_job MARK ends the output with the mark and the script's status. In a shutdown those may not arrive.
end_job() {
  [ -z "$shutdown_note" ] || echo "$status" >"$shutdown_note"
  printf '%s%03d' "$1" "$status" >&8
  exit "$status"
}
