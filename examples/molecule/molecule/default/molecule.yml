# Each platform is one virtual machine. Devfile.hcl reads this list as it is written, so it takes no environment variables.
platforms:
  - name: debian-12
    box: debian/12
  - name: debian-13
    box: debian/13
    memory: 1GiB

driver:
  options:
    # create.yml writes these values.
    login_cmd_template: devbox -C {folder} ssh {instance}

ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=.devbox/inventory.yml
  cfg:
    defaults:
      interpreter_python: auto_silent
      timeout: 60
    ssh_connection:
      pipelining: true

# converge.yml names the role by its folder, so it need not be installed first.
prerun: false

scenario:
  create_sequence: [dependency, create]
  converge_sequence: [dependency, create, converge]
  destroy_sequence: [destroy]
  test_sequence: [dependency, destroy, syntax, create, converge, idempotence, verify, destroy]
