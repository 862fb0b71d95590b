# shellcheck shell=sh
# The guest's clock, which stands still while the guest is saved. QEMU's hardware clock follows the host's even then.

# hardware_time sets now, in seconds, or fails if there is no hardware clock.
hardware_time() { read -r now 2>/dev/null </sys/class/rtc/rtc0/since_epoch; }

catch_up_clock() {
  hardware_time
  date -u -s "@$now" >/dev/null
}

# set_clock SECONDS takes the host's time from before this script was sent, which on a busy host
# is seconds ago. A hardware clock that is only a little later is right, and fresher.
set_clock() {
  if ! hardware_time || [ "$now" -lt "$1" ] || [ "$now" -gt $(($1 + 60)) ]; then now=$1; fi
  date -u -s "@$now" >/dev/null
}
