# Molecule remembers that it has created the machines, and never looks again. So each playbook starts with this one.
- name: Require that every platform's machine runs
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Ask devbox
      ansible.builtin.command:
        cmd: devbox status --json
        chdir: "{{ molecule_scenario_directory }}"
      register: devbox_status
      changed_when: false
      check_mode: false

    - name: Note the machines that run
      ansible.builtin.set_fact:
        devbox_machines: "{{ (devbox_status.stdout | from_json).machines | selectattr('state', 'eq', 'running') | selectattr('ssh') | list }}"

    - name: Fail if one is missing
      vars:
        missing: "{{ molecule_yml.platforms | map(attribute='name') | difference(devbox_machines | map(attribute='name')) }}"
      ansible.builtin.assert:
        that: missing | length == 0
        fail_msg: "No machine runs for {{ missing | sort | join(', ') }}. Run `molecule destroy`, and start again."
        quiet: true
