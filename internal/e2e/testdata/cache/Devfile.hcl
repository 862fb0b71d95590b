network "lab" {}

machine "db" {
  cache = true
  nic "lab" {}
  disk "data" { size = 1 }
  provision "shell" {
    name   = "disk"
    inline = <<-EOF
      mkfs.ext4 -q -L data /dev/disk/by-id/virtio-data
      echo 'LABEL=data /data ext4 defaults 0 2' >>/etc/fstab
      mkdir /data && mount /data
    EOF
  }
}

machine "web" {
  cache = true
  nic "lab" {}
  port "sql" { guest = 7000 }
  folder "/project" { host = "src" }
}

provision "shell" {
  name   = "services"
  env    = { PROGRAM = file("services.py") }
  inline = <<-EOF
    printf '%s\n' "$PROGRAM" >/opt/services.py
    [ "$(hostname)" = db ] && role=database || role=client
    printf '%s\n' '[Unit]' StartLimitIntervalSec=0 '[Service]' "ExecStart=python3 -S /opt/services.py $role" Restart=always \
      '[Install]' WantedBy=multi-user.target >/etc/systemd/system/lab.service
    systemctl enable --now lab
    until (: </dev/tcp/127.0.0.1/7000) 2>/dev/null; do sleep 0.5; done
  EOF
}

provision "shell" {
  name   = "rows"
  inline = <<-EOF
    [ "$(hostname)" = web ] || exit 0
    exec 3<>/dev/tcp/127.0.0.1/7000
    echo "create table t as select 'first', hex(randomblob(8))" >&3
    cat <&3
  EOF
}
