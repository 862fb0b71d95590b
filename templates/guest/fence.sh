# shellcheck shell=sh
# Leading a fenced guest's traffic to its gateway. The fence does not depend on it. It needs devices.sh.

# fence MAC MTU does nothing the second time in a boot, or if the machine no longer has that interface.
# shellcheck disable=SC2154 # find_link sets it
fence() {
  [ ! -e /run/devbox-fence ] || return 0
  find_link "$1" || { echo 1 >/sys/bus/pci/rescan && settle_devices && find_link "$1"; } || return 0
  if has nmcli; then
    nmcli device set "$link" managed no 2>/dev/null || :
    printf '[global-dns-domain-*]\nservers=10.0.2.3\n' >/etc/NetworkManager/conf.d/90-devbox-dns.conf
  fi
  commands="link set $link down
link set $link name egress0
link set egress0 arp off mtu $2 up
addr add 10.0.2.16/32 dev egress0
route replace 10.0.2.2/32 dev egress0
route replace 10.0.2.3/32 dev egress0
route replace default via 10.0.2.2 dev egress0"
  [ ! -e /proc/net/if_inet6 ] || commands="$commands
addr add fd00:de:b0::16/128 dev egress0
route replace ::/0 dev egress0 metric 1"
  # BusyBox's ip takes one command at a time.
  # shellcheck disable=SC2086 # a list of words
  printf '%s\n' "$commands" | ip -batch - 2>/dev/null || printf '%s\n' "$commands" | while read -r words; do ip $words 2>/dev/null || :; done
  if [ -d /run/systemd/resolve ] && has resolvectl; then tell_resolved; else resolver egress0 10.0.2.3 ''; fi
  : >/run/devbox-fence
}

# tell_resolved makes it ask only the gateway. Early in a boot there is no D-Bus to tell it by.
tell_resolved() {
  resolvectl domain egress0 '~.' 2>/dev/null &
  if resolvectl dns egress0 10.0.2.3 2>/dev/null && wait $!; then return; fi
  mkdir -p /run/systemd/resolved.conf.d
  printf '[Resolve]\nDNS=10.0.2.3\nDomains=~.\n' >/run/systemd/resolved.conf.d/devbox.conf
  systemctl --no-block try-restart systemd-resolved.service
}
