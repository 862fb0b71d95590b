# shellcheck shell=sh
# Growing the root file system to the end of its disk.

grow_root() {
  device=
  while read -r source point kind _; do
    case $point:$source in /:/dev/*) device=$source type=$kind ;; esac
  done </proc/mounts
  device=$(readlink -f "$device")
  # A kernel that booted with no initramfs calls it /dev/root, which need not exist.
  [ -b "$device" ] || device=/dev/$(basename "$(readlink -f "/sys/dev/block/$(mountpoint -d /)")")
  block=/sys/class/block/${device##*/}
  if [ -e "$block/partition" ]; then
    read -r number <"$block/partition"
    disk=$(readlink -f "$block/..")
    disk=/dev/${disk##*/}
    if has growpart; then
      growpart "$disk" "$number" >/dev/null || [ $? = 1 ] # 1: nothing to do
    else
      echo ', +' | sfdisk --quiet --no-reread --no-tell-kernel -N "$number" "$disk"
      partx -u "$disk"
    fi
  elif [ -d "$block/dm" ]; then
    echo 'the root file system is on LVM or an encrypted device' >&2
    return 1
  fi
  case $type in
  ext*) resize2fs "$device" ;;
  xfs) xfs_growfs / ;;
  btrfs) btrfs filesystem resize max / ;;
  *) echo "devbox cannot grow a file system of type $type" >&2 && return 1 ;;
  esac >/dev/null
}
