# shellcheck shell=sh
# Extra interfaces and live mounts. This runs at every boot, and uses ip and
# mount directly, so that it works the same beside netplan, ifupdown and NetworkManager.

# find_link MAC sets link to the name of the interface.
find_link() {
  for path in /sys/class/net/*; do
    [ -e "$path/device" ] || continue
    read -r address <"$path/address"
    if [ "$address" = "$1" ]; then
      link=${path##*/}
      return 0
    fi
  done
  return 1
}

# plug NAME MAC [ADDRESS] names an interface and brings it up.
plug() {
  find_link "$2" || { echo "no interface has the address $2" >&2 && return 1; }
  # NetworkManager keeps an interface that it took before it was told to leave it.
  if [ -n "${3-}" ] && has nmcli; then nmcli device set "$link" managed no 2>/dev/null || :; fi
  if [ "$link" != "$1" ]; then
    if [ -e "/sys/class/net/$1" ]; then
      ip link set "$1" down
      ip link set "$1" name "old-$1"
    fi
    # udev may have given some interface that name as a second one.
    case $1 in eth*) ;; *) ip link property del dev "$1" altname "$1" 2>/dev/null || : ;; esac
    ip link set "$link" down
    ip link set "$link" name "$1"
  fi
  ip link set "$1" up
}

# bare_nic NAME MAC leaves the addresses to the guest. It takes back only what this boot's earlier script gave.
bare_nic() {
  plug "$1" "$2"
  [ -e "/run/devbox-nic-$2" ] || return 0
  rm -f "/run/devbox-nic-$2"
  if rm "/run/systemd/network/10-devbox-$1.network" 2>/dev/null; then networkctl reload; fi
  ip -4 addr flush dev "$1"
}

# nic NAME MAC ADDRESS GATEWAY DNS SEARCH NUMBER; an empty ADDRESS means DHCP.
nic() {
  if [ -z "$3" ]; then
    plug "$1" "$2"
    : >"/run/devbox-nic-$2"
    dhcp "$1" "$2"
    return
  fi
  # The first interface keeps the preferred way out.
  route=${4:+route replace default via $4 dev $1 metric 20${7}0}
  new_static_nic "$@" 2>/dev/null || static_nic "$@"
  : >"/run/devbox-nic-$2"
  [ -z "$5$6" ] || resolver "$1" "$5" "$6"
}

# new_static_nic is static_nic in one process instead of five, for an interface that nothing has touched.
# It fails for any other, and with BusyBox's ip.
new_static_nic() {
  find_link "$2" && ! has nmcli && read -r state <"/sys/class/net/$link/operstate" || return 1
  [ "$state" = down ] && [ ! -e "/run/devbox-nic-$2" ] || return 1
  ip -batch - <<COMMANDS
link set $link name $1
link set $1 up
addr add $3 dev $1
$route
COMMANDS
}

# static_nic NAME MAC ADDRESS
static_nic() {
  plug "$1" "$2" "$3"
  case $(ip -o -4 addr show dev "$1") in
  *" $3 "*) ;;
  '') ip addr add "$3" dev "$1" ;;
  *) ip -4 addr flush dev "$1" && ip addr add "$3" dev "$1" ;;
  esac
  # shellcheck disable=SC2086 # a list of words
  [ -z "$route" ] || ip $route
}

# dhcp NAME MAC
dhcp() {
  if [ -d /run/NetworkManager ]; then
    : # it takes any interface that it is not told to leave
  elif [ -d /run/systemd/netif/links ] && networkctl reload 2>/dev/null; then
    mkdir -p /run/systemd/network
    printf '[Match]\nMACAddress=%s\n[Network]\nDHCP=ipv4\n[DHCPv4]\nClientIdentifier=mac\nRouteMetric=2000\n' "$2" \
      >"/run/systemd/network/10-devbox-$1.network"
    networkctl reload
  elif has dhclient; then
    dhclient -nw -pf "/run/dhclient.$1.pid" "$1"
  elif has dhcpcd; then
    dhcpcd -b "$1"
  else
    udhcpc -b -i "$1"
  fi >/dev/null 2>&1
}

# resolver NAME SERVERS DOMAINS
# shellcheck disable=SC2086 # both lists are split on purpose
resolver() {
  if [ -d /run/systemd/resolve ] && has resolvectl; then
    [ -z "$2" ] || resolvectl dns "$1" $2
    [ -z "$3" ] || resolvectl domain "$1" $3
    return
  fi
  others=$(cat /etc/resolv.conf 2>/dev/null) || :
  {
    for server in $2; do echo "nameserver $server"; done
    printf '%s\n' "$others"
    [ -z "$3" ] || echo "search $3"
  } | awk 'NF && !seen[$0]++' >/etc/resolv.conf
}

# share TAG FOLDER
share() {
  if grep -q "^$1 " /proc/mounts; then return; fi
  mkdir -p "$2"
  label=
  [ ! -e /sys/fs/selinux/enforce ] || label=,context=system_u:object_r:nfs_t:s0
  mount -t virtiofs -o "rw$label" "$1" "$2" 2>/dev/null ||
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=262144$label" "$1" "$2" 2>/dev/null ||
    { echo "$2 cannot be mounted" >&2 && exit 65; }
}

# settle_devices keeps udev from renaming an interface after devbox has.
settle_devices() {
  if has udevadm; then udevadm settle --timeout=30 || :; fi
}
