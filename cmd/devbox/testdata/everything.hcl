# Every block of every provider, so that decoding asks for every attribute.
variable "ports" { default = { http = 80 } }
locals { box = "debian/13" }
provider "libvirt" {}
provider "proxmox" {}
provider "vsphere" {}
network "lab" {}
shared_cache { url = "oci://registry.example.com/shop/devbox" }
defaults { box = local.box }

machine "local" {
  provider = "libvirt"
  libvirt {}
  ssh {}
  egress {}
  nic "lab" {}
  folder "/project" { host = "." }
  disk "data" { size = 1 }
  dynamic "port" {
    for_each = var.ports
    labels   = [port.key]
    content { guest = port.value }
  }
  provision "shell" {
    inline = "true"
    inputs = ["*.yml"]
  }
  provision "file" {
    source      = "site.yml"
    destination = "site.yml"
  }
}

machine "pve" {
  provider = "proxmox"
  proxmox { template = "debian" }
}

machine "win" {
  provider = "vsphere"
  ssh { enabled = false }
  vsphere {
    template  = "windows"
    customize = "windows"
    windows {}
  }
}

group "all" {}
provision "ansible" { playbook = "site.yml" }
export "out" { content = "" }
