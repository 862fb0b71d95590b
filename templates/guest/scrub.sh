# shellcheck shell=sh
# Turning a copy of a machine into a box. It needs login.sh and names.sh.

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

# empty_folders FOLDER... keeps to the copy's own disk: a share from the network is the real one.
empty_folders() {
  for folder; do
    case $(df -P "$folder" 2>/dev/null | tail -n 1) in /dev/*) ;; *) continue ;; esac
    find "$folder/" -xdev -mindepth 1 ! -type d -exec rm -f {} +
    find "$folder/" -xdev -mindepth 1 -depth -type d -exec rmdir {} + 2>/dev/null || : # a mount point stays
    trim "$folder"
  done
}

# scrub HOME
scrub() {
  wipe /etc/ssh/ssh_host_* "$1"/.ssh/authorized_keys* /root/.ssh/authorized_keys* "$1"/.*_history /root/.*_history \
    /var/lib/cloud/instances /var/lib/systemd/random-seed /var/lib/seedrng /var/log/cloud-init*.log \
    /etc/shadow- /var/backups/shadow*
  rm -rf /var/lib/cloud/instance /var/lib/cloud/data /var/lib/cloud/sem /var/log/journal/* /var/lib/dhcp/* \
    /etc/netplan/50-cloud-init.yaml /etc/NetworkManager/conf.d/90-devbox.conf /etc/devbox "$1/.local/state/devbox"
  [ -h /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
  [ ! -e /etc/machine-id ] || : >/etc/machine-id
  set_hosts
  echo localhost >/etc/hostname
}

# reset_box_login USER KEY HOME gives a box with no cloud-init a login key and host keys that are no machine's.
reset_box_login() {
  list_key authorized_keys "$3" "$2"
  chown -R "$1:$(id -g "$1")" "$3/.ssh"
  relabel -R "$3/.ssh"
  ssh-keygen -A >/dev/null
}

# trim FOLDER hands the free blocks of its file system back to the image.
trim() {
  sync
  fstrim "$(df -P "$1" | tail -n 1 | sed 's|^[^%]*% *||')" || :
}
