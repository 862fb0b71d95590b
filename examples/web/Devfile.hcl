# One machine that serves this project's site/ folder.
#
#   devbox up
#   curl http://127.0.0.1:8080/
#   devbox sync --watch          # then edit site/index.html

variable "box" {
  type    = string
  default = "debian/13"
}

machine "web" {
  box   = var.box
  cache = true # a rebuilt machine comes back with its server running

  folder "/srv/site" {
    host = "site"
  }

  port "http" {
    guest = 8000
    host  = 8080
  }

  # With ExecStartPost, `up` returns only when the server listens.
  provision "file" {
    name        = "unit"
    destination = "/etc/systemd/system/site.service"
    owner       = "root:root"
    content     = <<-UNIT
      [Service]
      ExecStart=/usr/bin/python3 -m http.server 8000 --directory /srv/site
      ExecStartPost=/bin/sh -c 'until ss -Hltn sport :8000 | grep -q .; do sleep 0.2; done'
      User=nobody

      [Install]
      WantedBy=multi-user.target
    UNIT
  }

  provision "shell" {
    name   = "serve"
    inline = ["systemctl daemon-reload", "systemctl enable --now site"]
  }
}
