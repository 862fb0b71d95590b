# shellcheck shell=sh
# The guest's own name, and its neighbours'.

# set_hostname NAME
set_hostname() {
  printf '%s\n' "$1" >/etc/hostname
  printf '%s' "$1" >/proc/sys/kernel/hostname
}

# set_hosts LINE... replaces devbox's lines in /etc/hosts, and keeps all others.
set_hosts() {
  hosts=
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in *' # devbox') continue ;; esac
    hosts="$hosts$line
"
  done </etc/hosts
  {
    printf '%s' "$hosts"
    for line; do printf '%s # devbox\n' "$line"; done
  } >/etc/hosts
}
