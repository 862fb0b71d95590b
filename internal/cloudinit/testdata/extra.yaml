#cloud-config
# Each of these scalars means something else to Go than to cloud-init.
package_update: yes
timezone: 'no'
write_files:
  - {path: /etc/motd, permissions: 0644, content: 12:30}
  - path: /etc/issue
    permissions: "0600"
    content: |
      one
        two
runcmd:
  - [touch, /done]
ssh_authorized_keys: [ssh-ed25519 THEIRS]
