# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# Debian 12 with the traits of Alpine: BusyBox for init, the shell and the usual programs, OpenRC, mdev, udhcpc,
# doas, and an sshd without PAM. It has no systemd, udev, bash, sudo or machine-id.

base_packages=(sysvinit-core openrc udev initramfs-tools zstd busybox
  cloud-init cloud-guest-utils e2fsprogs fdisk openssh-server python3)
admin_packages=(opendoas ifupdown udhcpc)

# service NAME ORDER COMMAND adds a service that runs a command at boot.
service() {
  printf '%s\n' '#!/sbin/openrc-run' "depend() { $2; }" "start() { $3; }" |
    install -m 755 /dev/stdin "$root/etc/init.d/$1"
  ln -s "/etc/init.d/$1" "$root/etc/runlevels/default"
}

# Debian's services expect GNU's programs, so these take their place, in Alpine's order.
configure_services() {
  rm "$root"/etc/init.d/* "$root"/etc/runlevels/*/*
  service devices : 'mount -o remount,rw / && mdev -s; sort -u /sys/bus/*/devices/*/modalias | xargs modprobe -abq; :'
  service hostname 'after devices' 'hostname -F /etc/hostname'
  service acpid 'after devices' 'modprobe evdev && acpid'
  service cloud-init-local 'after hostname' 'cloud-init init --local'
  service networking 'after cloud-init-local; provide net' 'mkdir -p /run/network && ifup -a'
  service cloud-init 'after net' 'cloud-init init'
  service sshd 'after cloud-init' 'mkdir -p /run/sshd && /usr/sbin/sshd'
  service cloud-config 'after sshd' 'cloud-init modules --mode config'
  service cloud-final 'after cloud-config' 'cloud-init modules --mode final'
  # shellcheck disable=SC2016 # The guest expands it.
  echo 'stop() { kill "$(cat /run/sshd.pid)"; }' >>"$root/etc/init.d/sshd"
  printf '%s\n' '#!/bin/sh' poweroff | install -D -m 755 /dev/stdin "$root/etc/acpi/PWRF/00000080"
  printf '%s\n' '::sysinit:/sbin/openrc sysinit' '::wait:/sbin/openrc default' 'ttyS0::respawn:/sbin/getty -L 0 ttyS0' \
    '::shutdown:/sbin/openrc shutdown' '::shutdown:/bin/umount -a -r' >"$root/etc/inittab"
  echo '(null|zero|full|u?random|tty|ptmx) 0:0 666' >"$root/etc/mdev.conf"
}

configure_network() {
  printf '%s\n' 'auto lo' 'iface lo inet loopback' >>"$root/etc/network/interfaces"
  : >"$root/etc/resolv.conf"
}

customize() {
  in_root usermod --shell /bin/sh root
  sed -i 's|/bin/bash|/bin/sh|; s/ssh_svcname: ssh/&d/' "$root/etc/cloud/cloud.cfg"
  echo 'UsePAM no' >"$root/etc/ssh/sshd_config.d/10-no-pam.conf"
  rm -f "$root"/etc/machine-id "$root"/usr/bin/{bash,sudo,udevadm} "$root"/usr/sbin/dhclient
  configure_services

  local applet
  for applet in $(in_root busybox --list); do
    # Alpine's cloud images have the full versions of these too.
    case $applet in blkid | fdisk | mke2fs | ifup | ifdown | modprobe | mount | start-stop-daemon) continue ;; esac
    ln -sf busybox "$root/usr/bin/$applet"
    [[ ! -e $root/usr/sbin/$applet && ! -L $root/usr/sbin/$applet ]] || ln -sf ../bin/busybox "$root/usr/sbin/$applet"
  done
}
