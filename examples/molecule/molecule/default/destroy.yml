- name: Destroy
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the machines
      ansible.builtin.command:
        cmd: devbox destroy --force
        chdir: "{{ molecule_scenario_directory }}"
      changed_when: true

    - name: Empty Molecule's list of instances
      ansible.builtin.copy:
        dest: "{{ molecule_instance_config }}"
        mode: "0600"
        content: "[]\n"
