# Two machines on a Proxmox VE cluster, cloned from a cloud-init template.
# Set PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN, fit the network to yours, and run `devbox up`.

variable "template" {
  type        = string
  default     = "debian-13"
  description = "The name or id of a template with cloud-init"
}

provider "proxmox" {
  # ca_file = "pve-root-ca.pem"   # for the cluster's own certificates: /etc/pve/pve-root-ca.pem
}

network "lan" {
  mode    = "bridge"
  bridge  = "vmbr0"
  cidr    = "10.0.0.0/22"
  gateway = "10.0.0.1"
  dns     = ["10.0.0.2"]
}

machine "app" {
  count  = 2
  cpus   = 2
  memory = "2GiB"

  # A fixed address needs no guest agent in the template.
  nic "lan" { ip = cidrhost("10.0.0.0/22", 10 + count.index) }

  proxmox {
    template = var.template
  }

  provision "shell" {
    inline = "echo \"Hello from $(hostname)\""
  }
}
