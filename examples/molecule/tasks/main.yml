# Swap is a setting of the kernel, so no container could test this role.
- name: Make the swap file
  ansible.builtin.shell:
    cmd: >-
      umask 077 &&
      fallocate --length {{ swap_size_mib | int }}MiB {{ swap_file | quote }} &&
      mkswap {{ swap_file | quote }}
    creates: "{{ swap_file }}"

- name: Use it at every boot
  ansible.builtin.lineinfile:
    path: /etc/fstab
    line: "{{ swap_file }} none swap sw 0 0"
  notify: Turn swap on
