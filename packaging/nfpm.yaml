# scripts/dist sets the variables, and runs nfpm in a tree that scripts/install made.
name: devbox
version: ${VERSION}
version_schema: none
arch: ${ARCH}
section: devel
maintainer: The devbox project
description: |
  Development virtual machines from a Devfile.hcl
  devbox creates and provisions virtual machines on libvirt, Proxmox and vSphere.

contents:
  - {src: bin/devbox, dst: /usr/bin/devbox}
  - {src: share/man/man1/devbox.1.gz, dst: /usr/share/man/man1/devbox.1.gz}
  - {src: share/bash-completion/completions/devbox, dst: /usr/share/bash-completion/completions/devbox}
  - {src: share/fish/vendor_completions.d/devbox.fish, dst: /usr/share/fish/vendor_completions.d/devbox.fish}
  - {src: share/zsh/site-functions/_devbox, dst: /usr/share/zsh/vendor-completions/_devbox, packager: deb}
  - {src: share/zsh/site-functions/_devbox, dst: /usr/share/zsh/site-functions/_devbox, packager: rpm}

# A package depends on what `devbox up` needs on a local libvirt, and recommends
# what one feature needs: Ansible, virsh for the console, UEFI firmware, virtiofsd for mounts.
overrides:
  deb:
    depends:
      - libvirt-daemon-system
      - ${DEB_QEMU}
      - qemu-utils
      - dnsmasq-base
      - iptables
      - openssh-client
    recommends:
      - ansible-core
      - libvirt-clients
      - ${DEB_FIRMWARE}
      - virtiofsd
  rpm:
    depends:
      - libvirt-daemon-kvm
      - qemu-img
      - openssh-clients
    recommends:
      - ansible-core
      - libvirt-client
      - virtiofsd
