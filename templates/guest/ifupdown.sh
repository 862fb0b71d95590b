# shellcheck shell=sh
# An old cloud-init, such as Debian 11's, gives ifupdown the seed's label for an interface in place of its name.

# correct_name LABEL MAC
correct_name() {
  file=/etc/network/interfaces.d/50-cloud-init
  [ -e $file ] && [ ! -e "/sys/class/net/$1" ] && grep -qw "$1" $file || return 0
  path=$(grep -lix "$2" /sys/class/net/*/address) || return 0
  path=${path%/address}
  sed -i "s/\\b$1\\b/${path##*/}/" $file
  if ifup "${path##*/}"; then systemctl reset-failed networking.service || :; fi
}
