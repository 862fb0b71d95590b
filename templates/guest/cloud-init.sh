# shellcheck shell=sh
# Watching cloud-init, without the cost of starting Python.

# await_cloud_init prints the status of a finished cloud-init, or nothing where none runs.
await_cloud_init() {
  [ -e /run/cloud-init/status.json ] || return 0
  until [ -e /run/cloud-init/result.json ]; do
    sleep 0.25 2>/dev/null || sleep 1
  done
  cat /run/cloud-init/status.json
}

# show_cloud_init prints the output that led up to the first warning.
show_cloud_init() {
  awk '/^Cloud-init v\. .* running .init-local./ { n = 0; found = 0 }
    !found && !/^ci-info/ { line[n++] = $0 }
    /\[(WARNING|ERROR)\]: (Failed|Running module)/ { found = 1 }
    END { for (i = n > 12 ? n - 12 : 0; i < n; i++) print line[i] }' /var/log/cloud-init-output.log
}
