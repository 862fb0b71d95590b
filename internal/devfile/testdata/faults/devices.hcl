machine "a" {
  port "http" {
    guest = 80
    host  = 8080
  }
  port "none" {}               # ERROR: port "none" needs guest
  port "big" { guest = 70000 } # ERROR: guest must be a whole number from 1 to 65535
  port "http" {}               # ERROR: port "http" is already declared on line 2
  port {}                      # ERROR: a port block takes one label

  folder "/gone" { host = "gone" }        # ERROR: host "gone" does not exist
  folder "/gone/" { host = "." }          # ERROR: folder "/gone" is already declared on line 11
  folder "/empty" { host = "" }           # ERROR: host is empty
  folder "/file" { host = "Devfile.hcl" } # ERROR: host is a file, not a folder
  folder "relative" { host = "." }        # ERROR: a folder's label is its absolute path
  folder "/live" {
    host    = "."
    type    = "mount"
    exclude = [".git"] # ERROR: a mount shares the whole folder
  }

  disk "data" {}                               # ERROR: disk "data" needs size
  disk "a-name-longer-than-twenty" { size = 1 } # ERROR: at most 20 characters
}

machine "b" {
  port "udp" {
    guest    = 80
    host     = 8080
    protocol = "udp"
  }
  port "elsewhere" {
    guest = 80
    host  = 8080
    bind  = "127.0.0.2"
  }
  port "everywhere" {
    guest = 80
    host  = 8080 # ERROR: host port 8080 is already port "http" of a
    bind  = "0.0.0.0"
  }
}

export "Devfile.hcl" { content = "" } # ERROR: a file that devbox may overwrite
export "hosts" {}                     # ERROR: export "hosts" needs content
export "./hosts" { content = "" }     # ERROR: export "hosts" is already declared on line 45
