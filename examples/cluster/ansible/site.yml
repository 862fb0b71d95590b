# Needs only Python and systemd in the guests: no packages and no internet.
- name: Serve a file from each database machine
  hosts: db
  become: true
  gather_facts: false
  tasks:
    - name: Write the file
      ansible.builtin.copy:
        dest: /srv/greeting.txt
        mode: "0644"
        content: |
          Hello from {{ inventory_hostname }}
    - name: Describe the service
      ansible.builtin.copy:
        dest: /etc/systemd/system/greeting.service
        mode: "0644"
        content: |
          [Service]
          ExecStart=/usr/bin/python3 -m http.server {{ data_port }} --directory /srv
          User=nobody

          [Install]
          WantedBy=multi-user.target
      register: unit
    - name: Run the service
      ansible.builtin.systemd:
        name: greeting
        enabled: true
        state: "{{ 'restarted' if unit.changed else 'started' }}"
        daemon_reload: "{{ unit.changed }}"

- name: Fetch it from each web machine, by name
  hosts: web
  become: true
  gather_facts: false
  tasks:
    # Not the uri module: in older releases of Ansible it fails on a guest with Python 3.12 or later.
    - name: Ask the first database machine
      ansible.builtin.command:
        argv:
          - python3
          - -c
          - import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=30).read().decode())
          - http://{{ groups.db[0] }}:{{ data_port }}/greeting.txt
      register: answer
      until: answer.rc == 0
      retries: 15
      delay: 2
      changed_when: false
    - name: Keep the answer
      ansible.builtin.copy:
        dest: /srv/fetched.txt
        mode: "0644"
        content: |
          {{ answer.stdout }}
    - name: Show the answer
      ansible.builtin.debug:
        msg: "{{ inventory_hostname }} was told: {{ answer.stdout }}"
