#!/bin/bash
# Usage: world.sh DIR
#
# Gives a lab "the internet" and "the LAN", each in a network namespace, and a resolver. Their servers serve DIR/www.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cd "$1/www"

# network NAME IPV4 IPV6 has this computer at 1, and servers at 10 and 20.
network() {
  ip netns add "$1"
  ip link add "to-$1" type veth peer name wire netns "$1"
  ip addr add "$2.1/24" dev "to-$1"
  ip addr add "$3::1/64" dev "to-$1" nodad
  ip link set "to-$1" up
  for number in 10 20; do
    ip -n "$1" addr add "$2.$number/24" dev wire
    ip -n "$1" addr add "$3::$number/64" dev wire nodad
  done
  ip -n "$1" link set wire up
  ip netns exec "$1" python3 "$here/world.py" ../reached "$2".{10,20} "$3"::{10,20} &
}

network internet 203.0.113 2001:db8:113
network lan 192.168.77 fd77
python3 "$here/world.py" ../reached 127.0.0.1 203.0.113.1 192.168.77.1 fd77::1 &
echo 'nameserver 192.168.77.10' >../resolv.conf
mount --bind ../resolv.conf /etc/resolv.conf
wait
