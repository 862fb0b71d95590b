# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# The bookworm system for the simulators of Proxmox VE and vSphere. It has no guest agent, but its package
# mirror is a folder that holds one. Its cloud-init also reads VMware's guestinfo, which QEMU gives it on a disk.

customize() {
  local mirror=$root/srv/mirror package
  local apt=(apt-get -qq -o Dir="$root" -o Dir::State::status="$root/var/lib/dpkg/status" -o Dir::Cache::archives="$mirror")
  mkdir -p "$mirror/partial"
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends qemu-guest-agent
  for package in "$mirror"/*.deb; do
    mv "$package" "${package//%/-}" 2>/dev/null || true # apt would read the percent sign as an escape
    package=${package//%/-}
    dpkg-deb --field "$package"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' "${package##*/}" "$(stat -c %s "$package")" "$(sha256sum <"$package")"
  done >"$mirror/Packages"
  find "$root/var/lib/apt/lists" "$root/var/cache/apt" -type f -delete
  echo 'deb [trusted=yes] file:/srv/mirror ./' >"$root/etc/apt/sources.list"

  printf '%s\n' 'datasource_list: [NoCloud, VMware, None]' 'apt: {preserve_sources_list: true}' \
    >"$root/etc/cloud/cloud.cfg.d/90_datasource.cfg"
  echo 'policy: enabled' >"$root/etc/cloud/ds-identify.cfg" # it would see that this is no VMware
  install /dev/stdin "$root/usr/bin/vmware-rpctool" <<'SCRIPT'
#!/bin/sh
# Answers "info-get KEY" from an archive on the first virtio disk, and ignores "info-set".
case $1 in
info-get*) tar -xOf /dev/vda "${1#info-get }" 2>/dev/null || { echo 'No value found' >&2 && exit 1; } ;;
esac
SCRIPT
}
