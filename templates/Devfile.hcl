# `devbox up` creates this machine, `devbox ssh` logs in, `devbox destroy` removes it.
machine "dev" {
  box = "debian/13" # `devbox box search` lists the names; a URL or a path works too

  # Keep checkpoints of the provisioning, so that `devbox rebuild` takes seconds.
  cache = true

  # cpus      = 2
  # memory    = "1GiB"
  # disk_size = "20GiB"

  # Copy this folder into the guest; `devbox sync --watch` keeps it current.
  # folder "/project" {
  #   host    = "."
  #   exclude = [".git"]
  # }

  # Reach the guest's port 80 at 127.0.0.1:8080. `devbox watch` forwards any port.
  # port "http" {
  #   guest = 80
  #   host  = 8080
  # }

  # Runs as root, once, and again whenever you change it.
  # provision "shell" {
  #   inline = "apt-get update && apt-get install -y git"
  # }
}
