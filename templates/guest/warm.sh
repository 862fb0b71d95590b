# shellcheck shell=sh
# The two ends of a warm start: preparing a guest to be saved, and making a restored copy its own.

# prepare_template USER
prepare_template() {
  python=python3
  if ! has python3; then
    read -r python <"$(command -v cloud-init)"
    python=${python#\#!}
  fi
  # Only an ioctl makes the kernel reseed at once, and sh has none. Python is
  # slow to start, so it starts now and waits in the saved memory.
  mkdir -m 700 /run/devbox
  mkfifo /run/devbox/seed /run/devbox/seeded
  $python -ISc '
import fcntl, os, struct
def reseed(seed):
    with open("/dev/urandom", "wb") as pool:
        fcntl.ioctl(pool, 0x40085203, struct.pack("ii", 256, len(seed)) + seed)  # RNDADDENTROPY
        fcntl.ioctl(pool, 0x5207)  # RNDRESEEDCRNG
reseed(os.urandom(32))
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    with open("/run/devbox/seed", "rb") as pipe:
        seed = pipe.read()
    with open("/run/devbox/seeded", "w") as pipe:
        reseed(seed)
        pipe.write("done\n")
    os._exit(0)
'
  # Keys of other types would be the same in every copy.
  rm -f /etc/ssh/ssh_host_rsa_key* /etc/ssh/ssh_host_ecdsa_key* /etc/ssh/ssh_host_dsa_key*
  # Keep the user's service manager running, so that a login need not start it. The mark goes at first contact.
  if [ -d /run/systemd/system ]; then loginctl enable-linger "$1" 2>/dev/null || :; fi
  sync
  echo 3 >/proc/sys/vm/drop_caches
}

# reseed TEXT must come first: until it has run, every copy draws the same random bytes.
reseed() {
  printf '%s' "$1" >/run/devbox/seed
  read -r _ </run/devbox/seeded
}

# set_machine_id ID
set_machine_id() {
  [ -e /etc/machine-id ] || return 0
  read -r old </etc/machine-id || old=none
  if ! printf '%s\n' "$1" 2>/dev/null >/etc/machine-id; then
    umount /etc/machine-id # systemd mounts a read-only one until it has committed the id
    printf '%s\n' "$1" >/etc/machine-id
  fi
  if [ -f /var/lib/dbus/machine-id ] && [ ! -h /var/lib/dbus/machine-id ]; then
    printf '%s\n' "$1" >/var/lib/dbus/machine-id
  fi
  # journalctl looks in the folder that is named after the id.
  for journal in /var/log/journal /run/log/journal; do
    if [ -d "$journal/$old" ]; then mv "$journal/$old" "$journal/$1"; fi
  done
}

# find_devices makes the kernel see the interfaces and disks that the template lacked.
find_devices() { echo 1 >/sys/bus/pci/rescan; }

# finish_clone USER
finish_clone() {
  rm -rf /run/devbox "/var/lib/systemd/linger/$1" /var/lib/systemd/random-seed /var/lib/seedrng
  if [ -d /run/systemd/system ]; then systemctl --no-block restart systemd-journald.service; fi
  sync
}
