# One Debian machine, provisioned by Ansible. `make demo` brings it up.
# On apt hosts it first builds a box, and names that in Devfile.local.hcl.

machine "hello" {
  box   = "debian/12"
  cache = true # `devbox rebuild` runs the playbook again only if it has changed
  vars  = { greeting = "Hello" }

  provision "ansible" {
    playbook = "site.yml"
  }
}
