- name: Check
  ansible.builtin.import_playbook: machines.yml

- name: Converge
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Apply the role
      ansible.builtin.include_role:
        name: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
