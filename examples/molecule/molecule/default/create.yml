- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start the machines
      ansible.builtin.command:
        cmd: devbox up
        chdir: "{{ molecule_scenario_directory }}"
      changed_when: true

- name: Check
  ansible.builtin.import_playbook: machines.yml

- name: Tell Molecule of the machines
  hosts: localhost
  gather_facts: false
  tasks:
    # Ansible cannot pass on a key whose path has " or %. It then takes the one in devbox's inventory.
    - name: Write its list of instances
      ansible.builtin.copy:
        dest: "{{ molecule_instance_config }}"
        mode: "0600"
        content: |
          {% for machine in devbox_machines %}
          - instance: {{ machine.name | to_json }}
            connection: ssh
            address: {{ machine.ssh.host | to_json }}
            port: {{ machine.ssh.port }}
            user: {{ machine.ssh.user | to_json }}
            folder: {{ molecule_scenario_directory | quote | to_json }}
          {% if machine.ssh.private_key is not search('["%]') %}
            identity_file: {{ machine.ssh.private_key | to_json }}
          {% endif %}
          {% endfor %}
