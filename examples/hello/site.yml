- name: Greet whoever logs in
  hosts: all
  become: true
  gather_subset: [min]
  tasks:
    - name: Write the message of the day
      ansible.builtin.copy:
        dest: /etc/motd
        mode: "0644"
        content: |
          {{ greeting }} from {{ ansible_facts.hostname }}, a virtual machine that Ansible set up.
          It runs {{ ansible_facts.distribution }} {{ ansible_facts.distribution_version }} on Linux {{ ansible_facts.kernel }}.
