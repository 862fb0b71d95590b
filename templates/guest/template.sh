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
  mask_ids
  leave_agent await-identity
  hold_sshd
  wait
  sync
}

# mask_ids puts files over the two ids that the kernel keeps for a whole boot, so that each copy can write its own there.
mask_ids() {
  mkdir -m 700 /run/devbox-ids
  # A container may mount /proc or /sys only while one of that kind has nothing over its files.
  for system in proc sys; do
    mkdir "/run/devbox-ids/$system"
    mount --bind "/$system" "/run/devbox-ids/$system"
    mount --make-private "/run/devbox-ids/$system"
  done
  mask_id /proc/sys/kernel/random/boot_id 444
  mask_id /sys/class/dmi/id/product_uuid 400
}

# mask_id FILE MODE
mask_id() {
  [ -e "$1" ] || return 0
  mask=/run/devbox-ids/${1##*/}
  cat "$1" >"$mask"
  chmod "$2" "$mask"
  if [ -e /sys/fs/selinux/enforce ] && has chcon; then chcon -t etc_t "$mask"; fi
  mount --bind "$mask" "$1"
}

# hold_sshd keeps a copy from answering before it has its identity.
hold_sshd() {
  find_sshd
  [ -n "$sshd" ] || return 0
  if holds_host_keys; then : >/run/devbox-reload-sshd; fi
  kill -STOP "$sshd"
}
