# shellcheck shell=sh
# What a provisioner may have done to the way in: rebooted the guest, or replaced its keys. It needs login.sh.

# reboot_is_due succeeds while systemd holds a reboot back, for an inhibitor or for up to five minutes.
reboot_is_due() {
  if grep -qsxE 'MODE=(reboot|kexec)' /run/systemd/shutdown/scheduled; then
    at=$(sed -n 's/^USEC=\(.*\)......$/\1/p' /run/systemd/shutdown/scheduled 2>/dev/null) || :
    [ $((${at:-0} - $(date +%s))) -gt 300 ] || return 0
  fi
  grep -qsx MODE=delay /run/systemd/inhibit/*[0-9] &&
    [ "$(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager \
      PreparingForShutdown 2>/dev/null)" = 'b true' ]
}

is_rebooting() {
  if [ ! -d /run/systemd/system ]; then
    grep -qsxE 'shutdown|reboot' /run/openrc/softlevel || [ -e /run/openrc/rc.stopping ]
    return
  fi
  # Without D-Bus, only root can ask.
  jobs=$(systemctl list-jobs 2>/dev/null || "$(command -v sudo || command -v doas)" -n systemctl list-jobs 2>/dev/null) || :
  case $jobs in *' reboot.target '* | *' kexec.target '*) return 0 ;; esac
  return 1
}

report_boot() {
  read -r boot </proc/sys/kernel/random/boot_id
  echo "boot $boot"
  if reboot_is_due; then echo 'shutdown due'; elif is_rebooting; then echo 'shutdown begun'; fi
}

# await_shutdown returns once a reboot that is due has begun, or has been called off.
await_shutdown() {
  while reboot_is_due; do sleep 1; done
  sleep 2
  report_boot
}

# report_neighbours names those that the guest has exchanged packets with, on any network.
report_neighbours() {
  while read -r address _; do echo "neighbour $address"; done </proc/net/arp
}

# report_keys KEY TEXT takes the machine's public key, and the part of it that identifies it.
report_keys() {
  grep -qsF "$2" "$HOME/.ssh/authorized_keys2" || (spare_key "$HOME" "$1") 2>/dev/null || :
  grep -qsF "$2" "$HOME/.ssh/authorized_keys" || echo 'key unlisted'
  for file in /etc/ssh/ssh_host_*_key.pub; do
    if [ -r "$file" ] && read -r type text _ <"$file"; then echo "host $type $text"; fi
  done
}
