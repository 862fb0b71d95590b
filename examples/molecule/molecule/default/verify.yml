- name: Check
  ansible.builtin.import_playbook: machines.yml

- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Require that the kernel uses the swap file
      ansible.builtin.command: grep '^/swapfile ' /proc/swaps
      changed_when: false
