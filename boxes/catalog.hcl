# The boxes that devbox knows by name. docs/boxes.md describes the format.
# Run `make check-catalog` after a change.

format = 1

box "almalinux/8" {
  description     = "AlmaLinux 8"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://repo.almalinux.org/almalinux/8/cloud/x86_64/images/AlmaLinux-8-GenericCloud-latest.x86_64.qcow2"
    checksum = "https://repo.almalinux.org/almalinux/8/cloud/x86_64/images/CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://repo.almalinux.org/almalinux/8/cloud/aarch64/images/AlmaLinux-8-GenericCloud-latest.aarch64.qcow2"
    checksum = "https://repo.almalinux.org/almalinux/8/cloud/aarch64/images/CHECKSUM"
    firmware = "uefi"
  }
}

box "almalinux/9" {
  description     = "AlmaLinux 9"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://repo.almalinux.org/almalinux/9/cloud/x86_64/images/AlmaLinux-9-GenericCloud-latest.x86_64.qcow2"
    checksum = "https://repo.almalinux.org/almalinux/9/cloud/x86_64/images/CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://repo.almalinux.org/almalinux/9/cloud/aarch64/images/AlmaLinux-9-GenericCloud-latest.aarch64.qcow2"
    checksum = "https://repo.almalinux.org/almalinux/9/cloud/aarch64/images/CHECKSUM"
    firmware = "uefi"
  }
}

box "almalinux/10" {
  description     = "AlmaLinux 10"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://repo.almalinux.org/almalinux/10/cloud/x86_64/images/AlmaLinux-10-GenericCloud-latest.x86_64.qcow2"
    checksum = "https://repo.almalinux.org/almalinux/10/cloud/x86_64/images/CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://repo.almalinux.org/almalinux/10/cloud/aarch64/images/AlmaLinux-10-GenericCloud-latest.aarch64.qcow2"
    checksum = "https://repo.almalinux.org/almalinux/10/cloud/aarch64/images/CHECKSUM"
    firmware = "uefi"
  }
}

# Alpine has no address for its latest image, and not every point release gets one.
box "alpine/3.23" {
  description = "Alpine Linux 3.23"

  arch "amd64" {
    url      = "https://dl-cdn.alpinelinux.org/alpine/v3.23/releases/cloud/nocloud_alpine-3.23.4-x86_64-uefi-cloudinit-r0.qcow2"
    checksum = "https://dl-cdn.alpinelinux.org/alpine/v3.23/releases/cloud/nocloud_alpine-3.23.4-x86_64-uefi-cloudinit-r0.qcow2.sha512"
    firmware = "uefi"
  }

  arch "arm64" {
    url      = "https://dl-cdn.alpinelinux.org/alpine/v3.23/releases/cloud/nocloud_alpine-3.23.4-aarch64-uefi-cloudinit-r0.qcow2"
    checksum = "https://dl-cdn.alpinelinux.org/alpine/v3.23/releases/cloud/nocloud_alpine-3.23.4-aarch64-uefi-cloudinit-r0.qcow2.sha512"
    firmware = "uefi"
  }
}

box "alpine/3.24" {
  description = "Alpine Linux 3.24"

  arch "amd64" {
    url      = "https://dl-cdn.alpinelinux.org/alpine/v3.24/releases/cloud/alpine-3.24.2-x86_64-cloudinit-r2.qcow2"
    checksum = "https://dl-cdn.alpinelinux.org/alpine/v3.24/releases/cloud/alpine-3.24.2-x86_64-cloudinit-r2.qcow2.sha512"
    firmware = "uefi"
  }

  arch "arm64" {
    url      = "https://dl-cdn.alpinelinux.org/alpine/v3.24/releases/cloud/alpine-3.24.2-aarch64-cloudinit-r0.qcow2"
    checksum = "https://dl-cdn.alpinelinux.org/alpine/v3.24/releases/cloud/alpine-3.24.2-aarch64-cloudinit-r0.qcow2.sha512"
    firmware = "uefi"
  }
}

box "arch" {
  description = "Arch Linux (rolling)"

  arch "amd64" {
    url      = "https://geo.mirror.pkgbuild.com/images/latest/Arch-Linux-x86_64-cloudimg.qcow2"
    checksum = "https://geo.mirror.pkgbuild.com/images/latest/Arch-Linux-x86_64-cloudimg.qcow2.SHA256"
    firmware = "bios"
  }
}

box "centos-stream/9" {
  description     = "CentOS Stream 9"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://cloud.centos.org/centos/9-stream/x86_64/images/CentOS-Stream-GenericCloud-9-latest.x86_64.qcow2"
    checksum = "https://cloud.centos.org/centos/9-stream/x86_64/images/CentOS-Stream-GenericCloud-9-latest.x86_64.qcow2.SHA256SUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud.centos.org/centos/9-stream/aarch64/images/CentOS-Stream-GenericCloud-9-latest.aarch64.qcow2"
    checksum = "https://cloud.centos.org/centos/9-stream/aarch64/images/CentOS-Stream-GenericCloud-9-latest.aarch64.qcow2.SHA256SUM"
    firmware = "uefi"
  }
}

box "centos-stream/10" {
  description     = "CentOS Stream 10"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://cloud.centos.org/centos/10-stream/x86_64/images/CentOS-Stream-GenericCloud-10-latest.x86_64.qcow2"
    checksum = "https://cloud.centos.org/centos/10-stream/x86_64/images/CentOS-Stream-GenericCloud-10-latest.x86_64.qcow2.SHA256SUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud.centos.org/centos/10-stream/aarch64/images/CentOS-Stream-GenericCloud-10-latest.aarch64.qcow2"
    checksum = "https://cloud.centos.org/centos/10-stream/aarch64/images/CentOS-Stream-GenericCloud-10-latest.aarch64.qcow2.SHA256SUM"
    firmware = "uefi"
  }
}

box "debian/11" {
  description     = "Debian 11 (bullseye), end of life since August 2026"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://cloud.debian.org/images/cloud/bullseye/latest/debian-11-genericcloud-amd64.qcow2"
    checksum = "https://cloud.debian.org/images/cloud/bullseye/latest/SHA512SUMS"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud.debian.org/images/cloud/bullseye/latest/debian-11-genericcloud-arm64.qcow2"
    checksum = "https://cloud.debian.org/images/cloud/bullseye/latest/SHA512SUMS"
    firmware = "uefi"
  }
}

box "debian/12" {
  description     = "Debian 12 (bookworm)"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2"
    checksum = "https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-arm64.qcow2"
    checksum = "https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS"
    firmware = "uefi"
  }
}

box "debian/13" {
  description     = "Debian 13 (trixie)"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2"
    checksum = "https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-arm64.qcow2"
    checksum = "https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS"
    firmware = "uefi"
  }
}

# Fedora's file names hold the build number, and old releases move to archives.fedoraproject.org.
box "fedora/44" {
  description = "Fedora Cloud 44"

  arch "amd64" {
    url      = "https://download.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/x86_64/images/Fedora-Cloud-Base-Generic-44-1.7.x86_64.qcow2"
    checksum = "https://download.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/x86_64/images/Fedora-Cloud-44-1.7-x86_64-CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://download.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/aarch64/images/Fedora-Cloud-Base-Generic-44-1.7.aarch64.qcow2"
    checksum = "https://download.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/aarch64/images/Fedora-Cloud-44-1.7-aarch64-CHECKSUM"
    firmware = "uefi"
  }
}

box "fedora/45" {
  description = "Fedora Cloud 45"

  arch "amd64" {
    url      = "https://download.fedoraproject.org/pub/fedora/linux/releases/45/Cloud/x86_64/images/Fedora-Cloud-Base-Generic-45-1.4.x86_64.qcow2"
    checksum = "https://download.fedoraproject.org/pub/fedora/linux/releases/45/Cloud/x86_64/images/Fedora-Cloud-45-1.4-x86_64-CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://download.fedoraproject.org/pub/fedora/linux/releases/45/Cloud/aarch64/images/Fedora-Cloud-Base-Generic-45-1.4.aarch64.qcow2"
    checksum = "https://download.fedoraproject.org/pub/fedora/linux/releases/45/Cloud/aarch64/images/Fedora-Cloud-45-1.4-aarch64-CHECKSUM"
    firmware = "uefi"
  }
}

box "opensuse-leap/16.0" {
  description = "openSUSE Leap 16.0"

  arch "amd64" {
    url      = "https://download.opensuse.org/distribution/leap/16.0/appliances/Leap-16.0-Minimal-VM.x86_64-Cloud.qcow2"
    checksum = "https://download.opensuse.org/distribution/leap/16.0/appliances/Leap-16.0-Minimal-VM.x86_64-Cloud.qcow2.sha256"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://download.opensuse.org/distribution/leap/16.0/appliances/Leap-16.0-Minimal-VM.aarch64-Cloud.qcow2"
    checksum = "https://download.opensuse.org/distribution/leap/16.0/appliances/Leap-16.0-Minimal-VM.aarch64-Cloud.qcow2.sha256"
    firmware = "uefi"
  }
}

box "opensuse-tumbleweed" {
  description = "openSUSE Tumbleweed (rolling)"

  arch "amd64" {
    url      = "https://download.opensuse.org/tumbleweed/appliances/openSUSE-Tumbleweed-Minimal-VM.x86_64-Cloud.qcow2"
    checksum = "https://download.opensuse.org/tumbleweed/appliances/openSUSE-Tumbleweed-Minimal-VM.x86_64-Cloud.qcow2.sha256"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://download.opensuse.org/ports/aarch64/tumbleweed/appliances/openSUSE-Tumbleweed-Minimal-VM.aarch64-Cloud.qcow2"
    checksum = "https://download.opensuse.org/ports/aarch64/tumbleweed/appliances/openSUSE-Tumbleweed-Minimal-VM.aarch64-Cloud.qcow2.sha256"
    firmware = "uefi"
  }
}

box "rocky/8" {
  description     = "Rocky Linux 8"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://dl.rockylinux.org/pub/rocky/8/images/x86_64/Rocky-8-GenericCloud-Base.latest.x86_64.qcow2"
    checksum = "https://dl.rockylinux.org/pub/rocky/8/images/x86_64/Rocky-8-GenericCloud-Base.latest.x86_64.qcow2.CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://dl.rockylinux.org/pub/rocky/8/images/aarch64/Rocky-8-GenericCloud-Base.latest.aarch64.qcow2"
    checksum = "https://dl.rockylinux.org/pub/rocky/8/images/aarch64/Rocky-8-GenericCloud-Base.latest.aarch64.qcow2.CHECKSUM"
    firmware = "uefi"
  }
}

box "rocky/9" {
  description     = "Rocky Linux 9"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://dl.rockylinux.org/pub/rocky/9/images/x86_64/Rocky-9-GenericCloud-Base.latest.x86_64.qcow2"
    checksum = "https://dl.rockylinux.org/pub/rocky/9/images/x86_64/Rocky-9-GenericCloud-Base.latest.x86_64.qcow2.CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://dl.rockylinux.org/pub/rocky/9/images/aarch64/Rocky-9-GenericCloud-Base.latest.aarch64.qcow2"
    checksum = "https://dl.rockylinux.org/pub/rocky/9/images/aarch64/Rocky-9-GenericCloud-Base.latest.aarch64.qcow2.CHECKSUM"
    firmware = "uefi"
  }
}

box "rocky/10" {
  description     = "Rocky Linux 10"
  missing_drivers = ["9p"]

  arch "amd64" {
    url      = "https://dl.rockylinux.org/pub/rocky/10/images/x86_64/Rocky-10-GenericCloud-Base.latest.x86_64.qcow2"
    checksum = "https://dl.rockylinux.org/pub/rocky/10/images/x86_64/Rocky-10-GenericCloud-Base.latest.x86_64.qcow2.CHECKSUM"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://dl.rockylinux.org/pub/rocky/10/images/aarch64/Rocky-10-GenericCloud-Base.latest.aarch64.qcow2"
    checksum = "https://dl.rockylinux.org/pub/rocky/10/images/aarch64/Rocky-10-GenericCloud-Base.latest.aarch64.qcow2.CHECKSUM"
    firmware = "uefi"
  }
}

box "ubuntu/20.04" {
  description = "Ubuntu 20.04 LTS (focal), end of life since May 2025"

  arch "amd64" {
    url      = "https://cloud-images.ubuntu.com/releases/focal/release/ubuntu-20.04-server-cloudimg-amd64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/focal/release/SHA256SUMS"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud-images.ubuntu.com/releases/focal/release/ubuntu-20.04-server-cloudimg-arm64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/focal/release/SHA256SUMS"
    firmware = "uefi"
  }
}

box "ubuntu/22.04" {
  description = "Ubuntu 22.04 LTS (jammy)"

  arch "amd64" {
    url      = "https://cloud-images.ubuntu.com/releases/jammy/release/ubuntu-22.04-server-cloudimg-amd64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/jammy/release/SHA256SUMS"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud-images.ubuntu.com/releases/jammy/release/ubuntu-22.04-server-cloudimg-arm64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/jammy/release/SHA256SUMS"
    firmware = "uefi"
  }
}

box "ubuntu/24.04" {
  description = "Ubuntu 24.04 LTS (noble)"

  arch "amd64" {
    url      = "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-amd64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/noble/release/SHA256SUMS"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-arm64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/noble/release/SHA256SUMS"
    firmware = "uefi"
  }
}

box "ubuntu/26.04" {
  description = "Ubuntu 26.04 LTS (resolute)"

  arch "amd64" {
    url      = "https://cloud-images.ubuntu.com/releases/resolute/release/ubuntu-26.04-server-cloudimg-amd64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/resolute/release/SHA256SUMS"
    firmware = "bios"
  }

  arch "arm64" {
    url      = "https://cloud-images.ubuntu.com/releases/resolute/release/ubuntu-26.04-server-cloudimg-arm64.img"
    checksum = "https://cloud-images.ubuntu.com/releases/resolute/release/SHA256SUMS"
    firmware = "uefi"
  }
}
