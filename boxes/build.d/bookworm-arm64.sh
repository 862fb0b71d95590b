# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# The bookworm cloud image for arm64, which boots by UEFI only. Another
# architecture builds it under qemu-user-static, several times slower.

arch=arm64
kernel_args=(console=ttyAMA0)
boot_packages=(linux-image-cloud-arm64 grub-efi-arm64-bin)
bootstrap_options=(--skip=check/qemu)

# systemd registers the emulator with the kernel. Without systemd, start again
# in a mount namespace that has it registered.
if [[ $(uname -m) != aarch64 && ! -e /proc/sys/fs/binfmt_misc/qemu-aarch64 ]]; then
  [[ -f /usr/lib/binfmt.d/qemu-aarch64.conf ]] || die "qemu-user-static is missing; run scripts/deps arm64"
  # shellcheck disable=SC2016 # The inner shell expands these.
  exec unshare --mount sh -ec 'binfmt=/proc/sys/fs/binfmt_misc
    mount -t binfmt_misc binfmt_misc $binfmt
    [ -e $binfmt/qemu-aarch64 ] || cat /usr/lib/binfmt.d/qemu-aarch64.conf >$binfmt/register
    exec "$@"' sh "$0" "$variant" "$out"
fi

# On arm64 the kernel package keeps its links in /boot.
customize() {
  [[ -L $root/vmlinuz ]] || ln -s boot/vmlinuz boot/initrd.img "$root"
}

install_boot_loader() {
  make_grub arm64-efi
  mcopy -i "$efi" "$root/grub.img" ::EFI/BOOT/BOOTAA64.EFI
}
