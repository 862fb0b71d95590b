machine "both" {
  count    = 1
  for_each = ["a"] # ERROR: count or for_each, not both
  cpus     = count.number + length(each.key)
}
machine "negative" { count = -1 }        # ERROR: count must be a whole number from 0 to 1000
machine "text" { for_each = "a" }        # ERROR: for_each must be a map, or a list or set of strings
machine "twice" { for_each = ["a", "a"] } # ERROR: twice-a: a machine of this name is already declared
machine "dots" { for_each = ["a.b"] }    # ERROR: "dots-a.b" is not a valid machine name

machine "none" {
  count = 0
  cpu   = 1 # ERROR: unknown attribute "cpu"; did you mean "cpus"?
}
machine "off" {
  enabled = false
  memroy  = 1 # ERROR: unknown attribute "memroy"
  folder "/x" { host = "only-on-another-computer" }
}

machine "dynamic" {
  dynamic "disk" { for_each = [] } # ERROR: one content block
  dynamic "disk" {
    for_each = 3 # ERROR: for_each must be a map, a list or a set
    content {}
  }
  dynamic "disk" {
    for_each = ["a"]
    labels   = [dsik.value] # ERROR: There is no variable named "dsik"
    content { size = 1 }
  }
  dynamic "disk" {
    for_each = ["a"]
    iterator = "d" # ERROR: iterator must be a bare name
    content { size = d.value }
  }
}

dynamic "variable" { # ERROR: a variable block cannot be dynamic
  for_each = []
  content {}
}
