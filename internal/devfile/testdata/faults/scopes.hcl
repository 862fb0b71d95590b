variable "workers" { default = 2 }
variable "unset" {}                # ERROR: variable "unset": it has no value
variable "a b" { default = 1 }     # ERROR: not a valid variable name
variable "odd" { type = integer }  # ERROR: Invalid type specification
variable "n" {
  type    = number
  default = "two" # ERROR: the value from default does not fit
}

locals {
  a     = local.b # ERROR: locals form a cycle: a -> b -> a
  b     = local.a
  lan   = "10.0.0.0/24"
  wrong = local.lna # ERROR: local.lna is not declared; did you mean "lan"?
}
locals {
  lan = "10.0.1.0/24" # ERROR: local.lan is already declared on line 13
}

machine "web" {
  cpus      = var.worker       # ERROR: var.worker is not declared; did you mean "workers"?
  memory    = count.index      # ERROR: only a machine with count can use count
  disk_size = each.value       # ERROR: only a machine with for_each can use each
  hostname  = self.name        # ERROR: only the values of a machine's provisioners can use self
  box       = machines.web.ip  # ERROR: only provisioner values and exports can use machines
  firmware  = lowr("UEFI")     # ERROR: unknown function "lowr"; did you mean "lower"?
  provision "shell" {
    inline = machines.wbe.ip # ERROR: machines.wbe is not declared
  }
  provision "shell" {
    enabled = self.created # ERROR: can use self
  }
}

provision "shell" {
  inline = self.ip # ERROR: can use self
}

export "hosts" {
  content = join("", [for m in machines : m.adress if m.created]) # ERROR: does not have an attribute named "adress"
}
