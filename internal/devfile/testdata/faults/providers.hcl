provider "proxmox" {}
provider "vsphere" {}

machine "a" {} # ERROR: there are several provider blocks
machine "b" { provider = "vsphere" }
