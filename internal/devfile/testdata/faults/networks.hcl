network "lab" { cidr = "10.66.3.0/24" }
network "lab" {}                          # ERROR: network "lab" is already declared on line 1
network "wide" { cidr = "10.66.0.0/16" }  # ERROR: 10.66.0.0/16 overlaps network "lab"
network "off" { cidr = "10.1.0.5/24" }    # ERROR: did you mean "10.1.0.0/24"?
network "six" { cidr = "fd00::/64" }      # ERROR: is not an IPv4 range
network "loop" { cidr = "127.0.0.0/24" }  # ERROR: is not a range that machines can use
network "nat" { gateway = "10.0.0.1" }    # ERROR: gateway applies only to a bridge
network "bare" { mode = "bridge" }        # ERROR: network "bare" needs bridge
network "free" {}

network "lan" {
  mode    = "bridge"
  bridge  = "br0"
  cidr    = "10.9.0.0/24"
  gateway = "10.8.0.1"   # ERROR: gateway 10.8.0.1 is outside 10.9.0.0/24
  dns     = ["dns.test"] # ERROR: dns "dns.test" is not an IP address
}

machine "a" {
  nic "lab" { ip = "10.66.4.10" } # ERROR: 10.66.4.10 is outside network "lab" (10.66.3.0/24)
  nic "lba" {}                    # ERROR: there is no network "lba"
  nic "free" { ip = "10.5.0.9" }  # ERROR: a fixed ip needs a cidr on network "free"
  nic "lan" { ip = "10.9.0.010" } # ERROR: ip "10.9.0.010" is not an IPv4 address
}
machine "b" {
  nic "lab" { ip = "10.66.3.1" } # ERROR: 10.66.3.1 is reserved
}
machine "c" {
  nic "lab" { ip = "10.66.3.255" } # ERROR: 10.66.3.255 is reserved
}
machine "d" {
  count = 3
  nic "lab" { ip = "10.66.3.10" } # ERROR: d-2: 10.66.3.10 is already the address of d-1
}
machine "unconfigured" {
  nic "lab" {
    configure = false
    ip        = "10.66.3.77" # ERROR: configure = false gets no address
  }
}
