# shellcheck shell=sh
# Watching cloud-init, without the cost of starting Python.

# has_result FILE sets results to the folder that it looks in. On Fedora and its kin, installing a package closes the usual one.
has_result() {
  results=/run/cloud-init
  [ -x $results ] || [ ! -d $results ] || [ -e /etc/cloud/cloud-init.disabled ] || results=/var/lib/cloud/data
  [ -e "$results/$1" ]
}

# await_cloud_init prints the status of a finished cloud-init, or nothing where none runs.
await_cloud_init() {
  has_result status.json || has_result status.json || return 0 # the folder may close during one look
  until has_result result.json; do
    sleep 0.25 2>/dev/null || sleep 1
  done
  cat "$results/status.json" 2>/dev/null || cat /var/lib/cloud/data/status.json
}

# show_cloud_init prints the output that led up to the first warning.
show_cloud_init() {
  awk '/^Cloud-init v\. .* running .init-local./ { n = 0; found = 0 }
    !found && !/^ci-info/ { line[n++] = $0 }
    /\[(WARNING|ERROR)\]: (Failed|Running module)/ { found = 1 }
    END { for (i = n > 12 ? n - 12 : 0; i < n; i++) print line[i] }' /var/log/cloud-init-output.log
}

# await_cloud_init_exit outwaits the process that power_state leaves behind to reboot the guest.
await_cloud_init_exit() {
  tries=120
  while [ $((tries -= 1)) -gt 0 ] && grep -qsx cloud-init /proc/[0-9]*/comm; do sleep 1; done
}

# show_warnings prints them from the log, since a cloud-init before 23.4 has none in its status.
show_warnings() {
  sed -nE 's/^[0-9].* - [^ ]*\[(WARNING|DEPRECATED)\]: //p' /var/log/cloud-init.log | while IFS= read -r line; do
    case $line in
    *"cloud-init schema --system"*) cloud-init schema --system 2>&1 | grep -i 'schema errors: ' || printf '%s\n' "$line" ;;
    *) printf '%s\n' "$line" ;;
    esac
  done
}
