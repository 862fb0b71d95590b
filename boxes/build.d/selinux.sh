# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# Debian 13 with the traits of Fedora and Rocky: NetworkManager and no netplan, a firewall, and SELinux enforcing.

suite=trixie
kernel_args+=(security=selinux)
admin_packages=(sudo network-manager nftables selinux-policy-default policycoreutils)

configure_network() {
  in_root systemctl --quiet enable NetworkManager nftables
  echo 'system_info: {network: {renderers: [network-manager], activators: [network-manager]}}' \
    >"$root/etc/cloud/cloud.cfg.d/91_network.cfg"
}

customize() {
  # Debian's cloud-init cannot be installed beside firewalld, so these are the rules of its default zone.
  cat >"$root/etc/nftables.conf" <<'RULES'
table inet firewall {
  chain input {
    type filter hook input priority filter; policy drop
    ct state established,related accept
    iifname lo accept
    meta l4proto { icmp, ipv6-icmp } accept
    tcp dport ssh accept
  }
}
RULES
  # Unlike Fedora's, Debian's policy does not know cloud-init, and denies it its generator and its seed. So the tools
  # that it starts are let through. sshd, NetworkManager and the other services stay confined.
  printf '(typepermissive %s_t)\n' systemd_generator mount fsadm useradd groupadd passwd ssh_keygen hostname ifconfig \
    >"$root/cloud-init.cil"
  in_root semodule --noreload --install /cloud-init.cil
  rm "$root/cloud-init.cil"
  sed -i 's/^SELINUX=.*/SELINUX=enforcing/' "$root/etc/selinux/config"
  in_root setfiles -F -m -e /proc /etc/selinux/default/contexts/files/file_contexts /
}
