# shellcheck shell=sh
# Making a restored copy of a template a machine of its own. Its output goes to the kernel's log.

# report_failure TEXT prints it, at a level that reaches the console, unless the script gets to its end.
report_failure() {
  failure=$1
  trap 'echo "<2>$failure (exit status $?)"' EXIT
}

# set_machine_id ID sets template_id to the one that it replaces.
set_machine_id() {
  template_id=none
  [ -e /etc/machine-id ] || return 0
  read -r template_id </etc/machine-id || template_id=none
  if ! printf '%s\n' "$1" 2>/dev/null >/etc/machine-id; then
    umount /etc/machine-id # systemd mounts a read-only one until it has committed the id
    printf '%s\n' "$1" >/etc/machine-id
  fi
  if [ -f /var/lib/dbus/machine-id ] && [ ! -h /var/lib/dbus/machine-id ]; then
    printf '%s\n' "$1" >/var/lib/dbus/machine-id
  fi
}

# set_boot_ids BOOT PRODUCT fills the files that the template has put over the kernel's.
set_boot_ids() {
  echo "$1" >/run/devbox-ids/boot_id
  echo "$2" >/run/devbox-ids/product_uuid
}

# make_folder USER PATH spares the first sync a sudo. It leaves all but the plain case to that sync.
make_folder() {
  if [ -d "${2%/*}/" ] && [ ! -e "$2" ] && mkdir -m 755 "$2" 2>/dev/null; then
    chown "$1:" "$2" || rmdir "$2"
    relabel "$2"
  fi
}

# find_devices makes the kernel see the interfaces and disks that the template lacked.
find_devices() { echo 1 >/sys/bus/pci/rescan; }

# open_clone lets sshd answer, once the identity is safe on disk.
open_clone() {
  sync
  find_sshd
  if [ -n "$sshd" ]; then
    if [ -e /run/devbox-reload-sshd ]; then kill -HUP "$sshd"; fi
    kill -CONT "$sshd"
  fi
  trap - EXIT
}

# settle_clone USER ID SECONDS does, a moment later, what the first command need not wait for.
settle_clone() {
  # journalctl looks in the folder that is named after the id.
  for journal in /var/log/journal /run/log/journal; do
    if [ -d "$journal/$template_id" ]; then mv "$journal/$template_id" "$journal/$2"; fi
  done
  { sleep 4 && rm -f /run/devbox-reload-sshd "/var/lib/systemd/linger/$1"; } &
  [ -d /run/systemd/system ] || return 0
  # Until the restart, journald files its entries under the template's boot.
  sleep "$3"
  # journald would take files that bear the template's id for damaged ones, unless they look archived.
  for file in "/var/log/journal/$2"/*.journal "/run/log/journal/$2"/*.journal; do
    case $file in *@*) ;; *) [ ! -e "$file" ] || mv "$file" "${file%.journal}@template.journal" ;; esac
  done
  systemctl restart systemd-journald.service
}
