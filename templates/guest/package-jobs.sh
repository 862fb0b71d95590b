# shellcheck shell=sh
# The jobs that a distribution starts by itself, and that hold its package manager's lock.
# Their timers fire as soon as the clock jumps past their time, or when a boot finds that they have missed it.

package_jobs='apt-daily apt-daily-upgrade update-notifier-download update-notifier-motd
  dnf-makecache dnf-automatic dnf-automatic-download dnf-automatic-install dnf-automatic-notifyonly
  dnf5-makecache dnf5-automatic os-update transactional-update purge-kernels'

# pause_package_jobs has systemd skip them for the guest's next hour of running, and sets units to those that it has.
# The timers stay as they are, and all that is written is in /run. After the first time, it starts no process.
pause_package_jobs() {
  units='' changed=''
  [ -d /run/systemd/system ] || return 0
  read -r uptime _ </proc/uptime
  echo $((${uptime%.*} + 3600)) >/run/devbox-pause
  for job in $package_jobs; do
    [ -e "/lib/systemd/system/$job.service" ] || continue
    units="$units $job.service"
    settings=/run/systemd/system/$job.service.d
    [ ! -e "$settings/devbox.conf" ] || continue
    mkdir -p "$settings"
    # shellcheck disable=SC2016 # In a unit, $$ and %% stand for $ and %.
    printf '[Service]\nExecCondition=/bin/sh -c "%s"\n' \
      'read now _ </proc/uptime; read end </run/devbox-pause; [ $${now%%.*} -ge $${end:-0} ]' >"$settings/devbox.conf"
    changed=yes
  done
  [ -z "$changed" ] || systemctl daemon-reload
}

# await_package_jobs waits for those that began before the pause. To stop one could leave packages half installed.
await_package_jobs() {
  while [ -n "$units" ]; do
    # shellcheck disable=SC2086 # a list
    case $(systemctl show --property=ActiveState $units) in
    *=activating*) sleep 1 ;;
    *) return 0 ;;
    esac
  done
}
