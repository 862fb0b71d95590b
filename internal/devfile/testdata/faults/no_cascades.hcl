variable "size" { defualt = 2 } # ERROR: unknown attribute "defualt"; did you mean "default"?

locals {
  broken = 1 + "a" # ERROR: Invalid operand
  twice  = local.broken * 2
}

network "slip" { cdir = "10.1.0.0/24" }  # ERROR: unknown attribute "cdir"; did you mean "cidr"?
network "bad" { cidr = "10.2.0.0" }      # ERROR: is not an IPv4 range
network "good" { cidr = "10.3.0.0/24" }
network "lan" {
  mode    = "bridged" # ERROR: did you mean "bridge"?
  bridge  = "br0"
  gateway = "10.0.0.1"
}

defaults {
  boot_timeout = "soon" # ERROR: is not a length of time
}

machine "node" {
  count  = local.twice
  cpus   = count.number
  memory = "much" # ERROR: "much" is not a size
  groups = ["workers"]
}

machine "spelt" {
  cuont = 2 # ERROR: unknown attribute "cuont"; did you mean "count"?
  cpus  = count.number
}

machine "many" {
  count = 200
  nic "good" { ip = cidrhost("10.4.0.0/24", count.number) } # ERROR: many-1: 10.4.0.1 is outside
}

machine "web" {
  memory     = var.size
  depends_on = ["node-1", "node", "workers"]
  nic "slip" { ip = "10.1.0.5" }
  nic "bad" { ip = "10.2.0.5" }
  port "http" { geust = 80 } # ERROR: unknown attribute "geust"; did you mean "guest"?
  provision "shell" { inline = machines["node-1"].ip }
}
