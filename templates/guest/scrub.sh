# shellcheck shell=sh
# Turning a copy of a machine into a box.

# wipe PATH... overwrites files before it removes them, so that no key stays in a free block.
wipe() {
  for path; do
    [ -e "$path" ] || continue
    find "$path" -type f -exec sh -c 'for f; do
      dd if=/dev/zero of="$f" bs=4096 count=$(($(wc -c <"$f") / 4096 + 1)) conv=notrunc 2>/dev/null
    done' sh {} +
  done
  sync
  rm -rf "$@"
}

# scrub HOME
scrub() {
  wipe /etc/ssh/ssh_host_* "$1"/.ssh/authorized_keys* /root/.ssh/authorized_keys* "$1"/.*_history /root/.*_history \
    /var/lib/cloud/instances /var/lib/systemd/random-seed /var/lib/seedrng /var/log/cloud-init*.log
  rm -rf /var/lib/cloud/instance /var/lib/cloud/data /var/lib/cloud/sem /var/log/journal/* /var/lib/dhcp/* \
    /etc/netplan/50-cloud-init.yaml /etc/NetworkManager/conf.d/90-devbox.conf /etc/devbox "$1/.local/state/devbox"
  [ -h /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
  [ ! -e /etc/machine-id ] || : >/etc/machine-id
  set_hosts
  echo localhost >/etc/hostname
}

# reset_box_login USER gives a box with no cloud-init its customary password, and host keys that are no machine's.
reset_box_login() {
  printf '%s:vagrant\n' "$1" | chpasswd
  { echo 'PasswordAuthentication yes' && cat /etc/ssh/sshd_config; } | replace /etc/ssh/sshd_config
  ssh-keygen -A >/dev/null
}

# trim hands free blocks back to the image.
trim() {
  sync
  fstrim / || :
}
