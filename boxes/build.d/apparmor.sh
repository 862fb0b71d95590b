# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# Debian 13 as a host for devbox: systemd, polkit, AppArmor and libvirt, with the settings that their packages bring.

suite=trixie
disk_gib=3
admin_packages+=(apparmor procps libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils dnsmasq-base)
