# shellcheck shell=sh
# Readying a booted guest to be saved, and restored many times.

# slim_template USER makes the saved memory small.
slim_template() {
  hardware_time || { echo 'the guest has no hardware clock to read the time from' >&2 && return 1; }
  # These would be the same in every copy.
  rm -rf /etc/ssh/ssh_host_rsa_key* /etc/ssh/ssh_host_ecdsa_key* /etc/ssh/ssh_host_dsa_key* \
    /var/lib/systemd/random-seed /var/lib/seedrng
  # Keep the user's service manager running, so that a copy's first login need not start it.
  if [ -d /run/systemd/system ]; then loginctl enable-linger "$1" 2>/dev/null || :; fi
  sync
  echo 3 >/proc/sys/vm/drop_caches
}

# arm_template PROGRAM starts the Python program that waits for an identity, and
# holds sshd still, so that no copy answers before it has one.
arm_template() {
  python=python3
  if ! has python3; then
    read -r python <"$(command -v cloud-init)"
    python=${python#\#!}
  fi
  $python -ISc "$1"
  find_sshd
  [ -n "$sshd" ] || return 0
  # From OpenSSH 9.8 the listener holds the host keys itself, and must be told to read them again.
  if LC_ALL=C grep -qF sshd-session "/proc/$sshd/exe"; then : >/run/devbox-reload-sshd; fi
  kill -STOP "$sshd"
}
