machine "a" {
  primary    = true
  depends_on = ["b"] # ERROR: depends_on forms a cycle: a -> b -> a
}
machine "b" {
  primary    = true # ERROR: a is already the primary machine
  depends_on = ["a"]
}
machine "web" {
  depends_on = ["wbe"] # ERROR: there is no machine or group "wbe"
}

group "x" { children = ["y"] } # ERROR: groups form a cycle: x -> y -> x
group "y" { children = ["x"] }
group "z" { children = ["nowhere"] } # ERROR: there is no group "nowhere"
group "front-end" {}
group "front_end" {} # ERROR: group "front_end" is already declared on line 16
