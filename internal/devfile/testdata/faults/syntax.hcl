machine "a" {
  cpus = 1
  cpus = 2 # ERROR: Attribute redefined
}

machine "b" {
  memory = 2GiB # ERROR: Missing newline after argument
}
