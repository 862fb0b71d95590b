# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# Debian 11, which stands in for old guests: cloud-init 20.4, OpenSSH 8.4, systemd 247, Linux 5.10 and ifupdown.

suite=bullseye
admin_packages=(sudo ifupdown isc-dhcp-client)

# The security archive drops its packages once a release is past its end of life.
# shellcheck disable=SC2016 # mmdebstrap sets $1.
bootstrap_options=(--setup-hook='sed -i /security/d "$1/etc/apt/sources.list"')

configure_network() {
  in_root systemctl --quiet enable networking
  : >"$root/etc/resolv.conf"
}
