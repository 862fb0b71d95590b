machine "a" {
  cpus         = 1.5       # ERROR: cpus must be a whole number from 1 to 255
  memory       = "lots"    # ERROR: memory: "lots" is not a size
  disk_size    = "1,5G"    # ERROR: disk_size: "1,5G" is not a size
  firmware     = "efi"     # ERROR: firmware cannot be "efi"; did you mean "uefi"?
  primary      = "maybe"   # ERROR: primary must be true or false
  boot_timeout = 300       # ERROR: boot_timeout: "300" is not a length of time
  groups       = "web"     # ERROR: groups must be a list of strings
  depends_on   = [null]    # ERROR: depends_on must be a list of strings
  vars         = ["a"]     # ERROR: vars must be a map
  box          = ["a"]     # ERROR: box must be a string
  cloud_init   = "my.yaml" # ERROR: it is not a YAML mapping
  provider     = "promox"  # ERROR: provider cannot be "promox"; did you mean "proxmox"?
}

machine "b" {
  memory     = 2                 # ERROR: memory is too little for any guest
  disk_size  = -1                # ERROR: "-1" is not a size
  arch       = "arm64"
  firmware   = "bios"            # ERROR: an arm64 machine has no BIOS
  cloud_init = file("gone.yaml") # ERROR: gone.yaml: no such file
  hostname   = ""                # ERROR: hostname must have 1 to 64 characters
  ssh {
    enabled     = false # ERROR: provisioners and folders need SSH
    private_key = "."   # ERROR: private_key is a folder, not a file
  }
  provision "shell" {
    run = "allways" # ERROR: run cannot be "allways"; did you mean "always"?
  }
}
