project = "my shop" # ERROR: "my shop" is not a valid project name
projetc = "shop"    # ERROR: unknown attribute "projetc"; did you mean "project"?

provider "libvrt" {} # ERROR: unknown provider "libvrt"; did you mean "libvirt"?
machin "a" {}        # ERROR: unknown block "machin"; did you mean "machine"?
machine {}           # ERROR: a machine block takes one label
defaults "x" {}      # ERROR: a defaults block takes no label

machine "web" {
  memroy   = "1G"         # ERROR: web: unknown attribute "memroy"; did you mean "memory"?
  hostname = "web_1.test" # ERROR: hostname "web_1.test" is not a valid DNS name
  groups   = ["a b"]      # ERROR: "a b" is not a valid group name
  nic      = {}           # ERROR: nic is a block, not an attribute
  vars {}                 # ERROR: vars is an attribute, not a block
  prot "http" {}          # ERROR: unknown block "prot"; did you mean "port"?
  ssh {
    user = "root; id" # ERROR: "root; id" is not a valid user name
    usr  = "me"       # ERROR: unknown attribute "usr"; did you mean "user"?
  }
}

machine "web" {}  # ERROR: machine "web" is already declared on line 9
machine "../x" {} # ERROR: "../x" is not a valid machine name
machine "all" {}  # ERROR: "all" is the group of every machine

machine "other" {
  name = "web" # ERROR: a machine of this name is already declared on line 9
}
