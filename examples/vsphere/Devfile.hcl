# Set VSPHERE_SERVER, VSPHERE_USER and VSPHERE_PASSWORD, then:
#   devbox up --var template=debian-13 --var port_group="VM Network"
provider "vsphere" {}

variable "template" {
  default     = "debian-13"
  description = "A template with cloud-init and open-vm-tools"
}

variable "port_group" {
  default     = "VM Network"
  description = "A network with DHCP that this computer can reach"
}

network "lan" {
  mode   = "bridge"
  bridge = var.port_group
}

machine "app" {
  cpus   = 2
  memory = "2GiB"

  nic "lan" {}

  vsphere {
    template = var.template
  }

  provision "shell" {
    inline = "uname -a"
  }
}
