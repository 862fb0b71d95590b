# shellcheck shell=sh
# What every script starts with. Under emulation each process costs tens of
# milliseconds, so these libraries prefer the shell's own commands.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

has() { command -v "$1" >/dev/null; }

# relabel [-R] PATH... gives new files the SELinux labels that their place calls for.
relabel() {
  if [ -e /sys/fs/selinux/enforce ] && has restorecon; then restorecon "$@"; fi
}

# replace FILE swaps a file's text for standard input in one step, keeping its mode and owner.
replace() {
  cp -p "$1" "$1.devbox"
  cat >"$1.devbox"
  mv "$1.devbox" "$1"
  relabel "$1"
}
