# What stands for the boxes of Vagrant's registry, for `devbox import` and for hints. Every box here is in catalog.hcl.
# Patterns are regular expressions that are looked for in the whole name, in lower case.
format = 1

# These owners publish a system as it comes. Anyone else's box may hold more.
plain_owners = [
  "almalinux", "alpine", "alvistack", "archlinux", "bento", "boxomatic", "centos", "cloud-image", "debian", "eurolinux-vagrant",
  "fedora", "generic", "generic-x64", "geerlingguy", "opensuse", "roboxes", "rockylinux", "ubuntu",
]

# This stands in for a box that nothing below matches.
fallback = "debian/13"

# ansible-core 2.20 needs Python 3.9 in the guest. These releases have an older one, so the next stands in.
for_ansible = {
  "almalinux/8"  = "almalinux/9"
  "rocky/8"      = "rocky/9"
  "ubuntu/20.04" = "ubuntu/22.04"
}

# The first block that matches decides. `same` finds that release, and `near` others for which it is the nearest.
box "ubuntu/26.04" { same = "ubuntu.?26.?04|resolute" }
box "ubuntu/24.04" { same = "ubuntu.?24.?04|noble" }
box "ubuntu/22.04" { same = "ubuntu.?22.?04|jammy" }
box "ubuntu/20.04" {
  same = "ubuntu.?20.?04|focal"
  near = "ubuntu.?1\\d|lucid|precise|raring|saucy|trusty|utopic|vivid|wily|xenial|yakkety|zesty|artful|bionic|cosmic|disco|eoan"
}
box "ubuntu/22.04" { near = "ubuntu.?2[01]|groovy|hirsute|impish" }
box "ubuntu/26.04" { near = "ubuntu.?(24.?10|2[5-9])|oracular|plucky|questing" }
box "ubuntu/24.04" { near = "ubuntu|kinetic|lunar|mantic|homestead" }

box "debian/13" { same = "debian.?13|trixie" }
box "debian/12" { same = "debian.?12|bookworm" }
box "debian/11" {
  same = "debian.?11|bullseye"
  near = "debian.?([6-9]|10)|squeeze|wheezy|jessie|stretch|buster"
}
box "debian/13" { near = "debian|kali|devuan" }

box "centos-stream/10" { same = "centos.?stream.?10|centos.?10.?s" }
box "centos-stream/9" { same = "centos.?stream.?9|centos.?9" }
box "almalinux/10" { same = "alma(linux)?.?10" }
box "almalinux/9" { same = "alma(linux)?.?9" }
box "almalinux/8" { same = "alma(linux)?.?8" }
box "rocky/10" {
  same = "rocky(.?linux)?.?10"
  near = "(rhel|oracle(linux)?|eurolinux).?10"
}
box "rocky/9" { same = "rocky(.?linux)?.?9" }
box "rocky/8" {
  same = "rocky(.?linux)?.?8"
  near = "(centos(.?stream)?|rhel|oracle(linux)?|eurolinux|scientific).?[5-8]"
}
box "almalinux/9" { near = "alma" }
box "rocky/9" { near = "rocky|centos|rhel|redhat|oracle|eurolinux|amazon" }

box "fedora/45" {
  same = "fedora.?45"
  near = "fedora.?(4[6-9]|rawhide)"
}
box "fedora/44" {
  same = "fedora.?44"
  near = "fedora"
}

box "opensuse-tumbleweed" { same = "tumbleweed" }
box "opensuse-leap/16.0" {
  same = "leap.?16"
  near = "suse|sles"
}

box "alpine/3.24" { same = "alpine.?3.?24" }
box "alpine/3.23" {
  same = "alpine.?3.?23"
  near = "alpine"
}

box "arch" { same = "archlinux|(^|/)arch(64)?$" }
