# shellcheck shell=sh
# Readying a booted guest to be saved, and restored many times. Its caches stay:
# QEMU saves freed pages too, and every copy would only have to fill them again.

# prepare_template USER
prepare_template() {
  hardware_time || { echo 'the guest has no hardware clock to read the time from' >&2 && return 1; }
  # Keep the user's service manager running, so that a copy's first login need not start it.
  if [ -d /run/systemd/system ]; then loginctl enable-linger "$1" 2>/dev/null & fi
  # These would be the same in every copy.
  rm -rf /etc/ssh/ssh_host_rsa_key* /etc/ssh/ssh_host_ecdsa_key* /etc/ssh/ssh_host_dsa_key* \
    /var/lib/systemd/random-seed /var/lib/seedrng
  leave_agent await-identity
  hold_sshd
  wait
  sync
}

# hold_sshd keeps a copy from answering before it has its identity.
hold_sshd() {
  find_sshd
  [ -n "$sshd" ] || return 0
  # From OpenSSH 9.8 the listener holds the host keys itself, and must be told to read them again.
  if LC_ALL=C grep -qF sshd-session "/proc/$sshd/exe"; then : >/run/devbox-reload-sshd; fi
  kill -STOP "$sshd"
}
