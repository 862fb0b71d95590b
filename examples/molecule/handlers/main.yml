- name: Turn swap on
  ansible.builtin.command: swapon --all
  changed_when: true
