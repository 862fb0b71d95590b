# shellcheck shell=bash disable=SC2034,SC2154 # boxes/build sources this and shares its variables.
#
# The bookworm system with a clock that starts two days behind, so that its warm image is old from the start.
# apt's timers have no random delay, and their mirror answers only some seconds after devbox has paused them.

customize() {
  local units=$root/etc/systemd/system
  printf '%s\n' '[Unit]' DefaultDependencies=no Before=sysinit.target \
    '[Service]' Type=oneshot 'ExecStart=date -s "2 days ago"' '[Install]' WantedBy=sysinit.target >"$units/behind.service"
  printf '%s\n' '[Timer]' RandomizedDelaySec=0 | install -D -m 644 /dev/stdin "$units/apt-.timer.d/prompt.conf"

  printf '%s\n' '[Socket]' ListenStream=127.0.0.1:3142 Accept=yes '[Install]' WantedBy=sockets.target >"$units/mirror.socket"
  printf '%s\n' '[Service]' StandardInput=socket ExecStart=-/usr/local/bin/mirror >"$units/mirror@.service"
  install -m 755 /dev/stdin "$root/usr/local/bin/mirror" <<'SCRIPT'
#!/bin/sh
until [ -e /run/devbox-pause ]; do sleep 1; done
sleep 5
printf 'HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n'
SCRIPT
  in_root systemctl --quiet enable behind.service mirror.socket
}
