# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# The bookworm system as a Vagrant box for libvirt (format 1): cloud-init is
# off, and the user vagrant has the customary password and Vagrant's insecure key.

kernel_args+=(net.ifnames=0)

vagrant_keys=(/usr/share/rubygems-integration/all/gems/vagrant-*/keys/vagrant.pub)
[[ -f ${vagrant_keys[0]} ]] || die "Vagrant's insecure key is missing; install Debian's vagrant package"

customize() {
  touch "$root/etc/cloud/cloud-init.disabled"
  printf '%s\n' '[Match]' Name=eth0 '[Network]' DHCP=ipv4 '[DHCPv4]' ClientIdentifier=mac \
    >"$root/etc/systemd/network/80-eth0.network"

  in_root useradd --create-home --shell /bin/bash vagrant
  in_root chpasswd --crypt-method SHA512 <<<vagrant:vagrant
  install -m 440 /dev/stdin "$root/etc/sudoers.d/vagrant" <<<'vagrant ALL=(ALL) NOPASSWD: ALL'
  install -d -m 700 "$root/home/vagrant/.ssh"
  install -m 600 "${vagrant_keys[0]}" "$root/home/vagrant/.ssh/authorized_keys"
  in_root chown -R vagrant: /home/vagrant

  echo 'PasswordAuthentication yes' >"$root/etc/ssh/sshd_config.d/50-vagrant.conf"
  local type
  for type in ed25519 ecdsa rsa; do
    ssh-keygen -q -t "$type" -N '' -C '' -f "$root/etc/ssh/ssh_host_${type}_key"
  done
}

pack() {
  qemu-img convert -f raw -O qcow2 "$disk" "$work/box.img"
  echo "{\"provider\": \"libvirt\", \"format\": \"qcow2\", \"virtual_size\": $disk_gib}" >"$work/metadata.json"
  cat >"$work/Vagrantfile" <<'RUBY'
Vagrant.configure("2") do |config|
  # The box has neither rsync nor NFS.
  config.vm.synced_folder ".", "/vagrant", disabled: true
end
RUBY
  tar -C "$work" -cf "$1" metadata.json Vagrantfile box.img
}
