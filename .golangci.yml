version: "2"

run:
  build-tags: [guests, soak, arm64guest]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, revive, unconvert, unparam]

  exclusions:
    presets: [common-false-positives, std-error-handling]

  settings:
    errcheck:
      # These record the fault; the result is only for chaining.
      exclude-functions:
        - (*devbox/internal/devfile.Block).Faultf
        - (*devbox/internal/devfile.Fault).WithHint
        - (*devbox/internal/devfile.report).addf

    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming

    # Imports point down this list only:
    #   cli, machine, provider, provision, folder, box, devfile, guest, cloudinit, state, ui
    # Each rule allows a layer the ones below it. A trailing $ matches one package, not a prefix.
    depguard:
      rules:
        cli:
          files: ["**/internal/cli/**", "!$test"]
          list-mode: lax
          deny: &upward [{pkg: devbox/internal/, desc: imports point down the list in .golangci.yml}]
          allow:
            - devbox/internal/cli
            - devbox/internal/machine
            - devbox/internal/provider$
            - devbox/internal/provision
            - devbox/internal/folder
            - devbox/internal/box
            - devbox/internal/devfile
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        machine:
          files: ["**/internal/machine/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/machine
            - devbox/internal/provider$
            - devbox/internal/provision
            - devbox/internal/folder
            - devbox/internal/box
            - devbox/internal/devfile
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        provider:
          files: ["**/internal/provider/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/provider
            - devbox/internal/provision
            - devbox/internal/folder
            - devbox/internal/box
            - devbox/internal/devfile
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        provision:
          files: ["**/internal/provision/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/provision
            - devbox/internal/folder
            - devbox/internal/box
            - devbox/internal/devfile
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        folder:
          files: ["**/internal/folder/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/folder
            - devbox/internal/box
            - devbox/internal/devfile
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        box:
          files: ["**/internal/box/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/box
            - devbox/internal/devfile
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        devfile:
          files: ["**/internal/devfile/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/devfile
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        guest:
          files: ["**/internal/guest/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/guest
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        cloudinit:
          files: ["**/internal/cloudinit/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/cloudinit
            - devbox/internal/state
            - devbox/internal/ui
        state:
          files: ["**/internal/state/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/state
            - devbox/internal/ui
        ui:
          files: ["**/internal/ui/**", "!$test"]
          list-mode: lax
          deny: *upward
          allow:
            - devbox/internal/ui
        leaves:
          files: ["${base-path}/boxes/**", "${base-path}/templates/**", "!$test"]
          list-mode: lax
          deny: [{pkg: devbox/, desc: embedded data imports nothing of devbox}]
        libvirt-sdk:
          files: [$all, "!**/internal/provider/libvirt/**", "!**/internal/e2e/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/digitalocean/go-libvirt, desc: only internal/provider/libvirt uses this SDK}
            - {pkg: libvirt.org/go, desc: only internal/provider/libvirt uses this SDK}
        proxmox-sdk:
          files: [$all, "!**/internal/provider/proxmox/**", "!**/internal/e2e/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/luthermonson/go-proxmox, desc: only internal/provider/proxmox uses this SDK}
        vsphere-sdk:
          files: [$all, "!**/internal/provider/vsphere/**", "!**/internal/e2e/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/vmware/govmomi, desc: only internal/provider/vsphere uses this SDK}
