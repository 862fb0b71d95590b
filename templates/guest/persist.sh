# shellcheck shell=sh
# What makes interfaces and mounts come back at each boot.

# at_boot SCRIPT installs the text to run at every boot.
at_boot() {
  [ -d /etc/devbox ] || mkdir /etc/devbox
  printf '%s\n' "$1" >/etc/devbox/boot.sh
  if [ -d /run/systemd/system ]; then
    printf '%s\n' '[Unit]' 'Description=Interfaces and mounts from the Devfile' \
      'After=NetworkManager.service systemd-networkd.service systemd-resolved.service' \
      'Before=network-online.target ssh.service sshd.service cloud-final.service' \
      'ConditionPathExists=/etc/devbox/boot.sh' \
      '[Service]' 'Type=oneshot' 'RemainAfterExit=yes' 'ExecStart=/bin/sh /etc/devbox/boot.sh' \
      >/etc/systemd/system/devbox.service
    ln -sf ../devbox.service /etc/systemd/system/multi-user.target.wants/devbox.service
    relabel -R /etc/devbox /etc/systemd/system/devbox.service
  elif has rc-update; then
    printf '%s\n' '#!/sbin/openrc-run' 'depend() { after net; before sshd; }' \
      'start() { [ ! -e /etc/devbox/boot.sh ] || sh /etc/devbox/boot.sh; }' >/etc/init.d/devbox
    chmod +x /etc/init.d/devbox
    rc-update add devbox default >/dev/null
  else
    echo 'the guest has neither systemd nor OpenRC, so its interfaces and mounts cannot be set up' >&2
    return 1
  fi
}

nothing_at_boot() {
  if [ -e /etc/devbox/boot.sh ]; then rm /etc/devbox/boot.sh; fi
}

# unmanage LIST keeps NetworkManager off the interfaces that have static addresses.
unmanage() {
  [ -d /etc/NetworkManager/conf.d ] || return 0
  printf '[device-devbox]\nmatch-device=%s\nmanaged=0\n' "$1" >/etc/NetworkManager/conf.d/90-devbox.conf
  relabel /etc/NetworkManager/conf.d/90-devbox.conf
  nmcli general reload conf 2>/dev/null || :
}

# match_uid USER UID HOME gives the user the number that owns the host's files, since
# a mount carries numbers unchanged. Whoever had that number gets the user's old one.
match_uid() {
  old=$(id -u "$1")
  [ "$old" != "$2" ] || return 0
  # find visits a mount point even with -xdev, and changing that one would change the host's folder.
  while read -r tag _; do
    case $tag in devbox*) umount -l "$tag" ;; esac
  done <<MOUNTS
$(cat /proc/mounts)
MOUNTS
  spare=60999
  find / "$3" -xdev -user "$2" -exec chown -h "$spare" {} +
  find / "$3" -xdev -user "$old" -exec chown -h "$2" {} +
  find / "$3" -xdev -user "$spare" -exec chown -h "$old" {} +
  awk -F: -v OFS=: -v old="$old" -v new="$2" '$3 == old { $3 = new; print; next } $3 == new { $3 = old } 1' /etc/passwd |
    replace /etc/passwd
}
