# Two groups of machines on two boxes, on one private network, set up by one playbook.
#
#   devbox up
#   devbox up --var 'web_hosts=["web1", "web2", "web3"]'

variable "web_hosts" {
  type        = list(string)
  default     = ["web1", "web2"]
  description = "The names of the web machines"
}

variable "db_hosts" {
  type        = list(string)
  default     = ["db1"]
  description = "The names of the database machines"
}

variable "web_box" {
  type    = string
  default = "debian/13"
}

variable "db_box" {
  type    = string
  default = "debian/12"
}

# devbox picks a free range, and an address for each machine.
network "lab" {
  domain = "cluster.test"
}

defaults {
  cpus  = 1
  cache = true # `devbox rebuild` restores the whole cluster as the playbook left it

  nic "lab" {}
}

# The label of a block with for_each is also an Ansible group.
machine "web" {
  for_each = var.web_hosts
  name     = each.key
  box      = var.web_box
}

machine "db" {
  for_each = var.db_hosts
  name     = each.key
  box      = var.db_box
}

group "all" {
  vars = { data_port = 8000 }
}

# One run, when every machine is ready.
provision "ansible" {
  name     = "site"
  playbook = "ansible/site.yml"
}

# The hypervisor's id of each machine, and its host name.
export "ansible/hosts.yml" {
  content = yamlencode({ for m in machines : m.id => m.hostname if m.created })
}
