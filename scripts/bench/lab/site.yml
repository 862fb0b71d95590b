# node-1 is a proxy, node-2 an application and node-3 its database. subnet and repository come from the benchmark.
- name: Use the benchmark's packages
  hosts: all
  become: true
  tasks:
    - name: Drop the box's other sources
      ansible.builtin.file:
        path: /etc/apt/sources.list.d
        state: absent
    - name: Name the repository
      ansible.builtin.copy:
        dest: /etc/apt/sources.list
        content: "deb [trusted=yes] {{ repository }} ./\n"
        mode: "0644"
    - name: Read its index
      ansible.builtin.command: apt-get update
    - name: Install the machine's packages
      ansible.builtin.apt:
        name: "{{ packages[inventory_hostname] }}"
        install_recommends: false
      vars:
        packages:
          node-1: [nginx]
          node-2: [gunicorn, python3-redis]
          node-3: [redis-server]

- name: Set the database up
  hosts: node-3
  become: true
  gather_facts: false
  tasks:
    - name: Listen on the private network
      ansible.builtin.blockinfile:
        path: /etc/redis/redis.conf
        block: |
          bind 127.0.0.1 {{ subnet }}.13
          protected-mode no
    - name: Start it
      ansible.builtin.service:
        name: redis-server
        state: restarted
    - name: Load the data
      ansible.builtin.command: redis-cli set greeting "hello from the database"

- name: Set the application up
  hosts: node-2
  become: true
  gather_facts: false
  tasks:
    - name: Install it
      ansible.builtin.copy:
        dest: /srv/app.py
        mode: "0644"
        content: |
          import redis

          database = redis.Redis("{{ subnet }}.13")

          def application(request, respond):
              respond("200 OK", [("Content-Type", "text/plain")])
              return [database.get("greeting")]
    - name: Make it a service
      ansible.builtin.copy:
        dest: /etc/systemd/system/app.service
        mode: "0644"
        content: |
          [Service]
          ExecStart=/usr/bin/gunicorn --chdir /srv --bind :8000 --timeout 300 app
          [Install]
          WantedBy=multi-user.target
    - name: Start it
      ansible.builtin.service:
        name: app
        state: started
        enabled: true

- name: Set the proxy up
  hosts: node-1
  become: true
  gather_facts: false
  tasks:
    - name: Pass requests to the application
      ansible.builtin.copy:
        dest: /etc/nginx/sites-available/default
        mode: "0644"
        content: "server { listen 80; location / { proxy_pass http://{{ subnet }}.12:8000; } }\n"
    - name: Start it
      ansible.builtin.service:
        name: nginx
        state: restarted
    - name: See the lab answer
      ansible.builtin.uri:
        url: http://127.0.0.1/
      register: answer
      until: answer.status == 200
      retries: 30
      delay: 1
