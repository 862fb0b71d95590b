#!/bin/sh
# Installs and starts the QEMU guest agent, which official cloud images lack. It runs as root at the first boot.

install_agent() {
  if command -v apt-get; then
    # A list that cannot be fetched need not be the one with the agent.
    apt-get -q update
    DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=120 install --no-install-recommends qemu-guest-agent
  elif command -v dnf; then
    dnf -y install qemu-guest-agent
  elif command -v yum; then
    yum -y install qemu-guest-agent
  elif command -v zypper; then
    zypper --non-interactive install qemu-guest-agent
  elif command -v apk; then
    apk add --update-cache qemu-guest-agent
  elif command -v pacman; then
    pacman -Sy --noconfirm qemu-guest-agent
  fi
}

# The image's own update job may hold the package manager's lock for a while.
for pause in 0 5 15 30; do
  command -v qemu-ga && break
  sleep "$pause"
  install_agent
done

if command -v systemctl; then
  systemctl --no-block start qemu-guest-agent
elif command -v rc-update; then
  rc-update add qemu-guest-agent && rc-service qemu-guest-agent start
fi
