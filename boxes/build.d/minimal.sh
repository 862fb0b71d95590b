# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# A cloud image with the traits of guests that are not Debian: no bash, doas for
# sudo, ifupdown for netplan, a machine-id baked in, and an sshd without PAM,
# which refuses locked accounts as Alpine's does. Its full kernel has 9p.

suite=trixie # bookworm's cloud-init has no doas key
boot_packages=(linux-image-amd64 grub-pc-bin grub-efi-amd64-bin)
admin_packages=(opendoas ifupdown dhcpcd-base)

# With every driver of the full kernel, the initramfs is slow to build and to load.
# shellcheck disable=SC2016 # mmdebstrap sets $1.
bootstrap_options=(--setup-hook='conf=$1/usr/share/initramfs-tools
  mkdir -p "$conf/modules.d" "$1/etc/initramfs-tools/conf.d"
  echo MODULES=list >"$1/etc/initramfs-tools/conf.d/modules"
  printf "%s\n" virtio_pci virtio_blk virtio_scsi sd_mod ahci ext4 crc32c_generic >"$conf/modules.d/disks"')

configure_network() {
  in_root systemctl --quiet enable networking
  : >"$root/etc/resolv.conf"
}

customize() {
  in_root usermod --shell /bin/sh root
  sed -i 's|/bin/bash|/bin/sh|' "$root/etc/cloud/cloud.cfg"
  in_root dpkg --purge --force-remove-essential --force-depends bash sudo netplan.io >"$work/log" 2>&1 ||
    die "$(cat "$work/log")"
  echo 'UsePAM no' >"$root/etc/ssh/sshd_config.d/10-no-pam.conf"
  echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
}
