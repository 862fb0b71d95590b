# One machine for each platform in molecule.yml. Add whatever else they need: networks, disks, or cached provisioners.

locals {
  platforms = { for platform in yamldecode(file("molecule.yml")).platforms : platform.name => platform }
}

machine "platform" {
  for_each = local.platforms

  name   = each.key
  box    = each.value.box
  cpus   = try(each.value.cpus, null)
  memory = try(each.value.memory, null)
}
