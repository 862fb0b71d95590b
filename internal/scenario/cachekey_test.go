package scenario

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"devbox/internal/provider/fake"
)

// keyedLab has a knob, @NAME@, for each thing that a checkpoint depends on, and for some that it does not.
const keyedLab = `
variable "version" { default = "@variable@" }
network "lab" {
  cidr   = "10.@cidr@.0.0/24"
  domain = "d@domain@.test"
}
group "app" { vars = { colour = "@group_vars@" } }
machine "web" {
  cache      = true
  box        = "box-@box@.img"
  cpus       = @cpus@
  memory     = "@memory@GiB"
  disk_size  = 3@disk_size@
  firmware   = ["", "bios", "uefi"][@firmware@]
  warm_start = @warm_start@ == 1
  hostname   = "web@hostname@"
  cloud_init = @cloud_init@ == 1 ? null : { packages = ["git"] }
  groups     = ["app", "g@groups@"]
  vars       = { size = @vars@ }
  boot_timeout = "@boot_timeout@0m"
  ssh {
    user       = "u@user@"
    insert_key = @insert_key@ == 1
  }
  nic "lab" { ip = "10.@cidr@.0.1@ip@" }
  disk "d@disk_name@" { size = @disk@ }
  port "http" { guest = 8@port@ }
  provision "shell" {
    name       = "one"
    inline     = "fake-slow @inline@ ${var.version}"
    args       = ["@args@"]
    env        = { A = "@env@" }
    privileged = @privileged@ == 1
    inputs     = ["lock/*"]
  }
  provision "file" {
    name        = "two"
    source      = "conf"
    destination = "/etc/@destination@"
    mode        = "064@mode@"
    owner       = "o@owner@"
  }
  provision "shell" {
    name   = "three"
    script = "three.sh"
  }
}
machine "db" {
  cache = true
  vars  = { size = @other_vars@ }
  nic "lab" { ip = "10.@cidr@.0.2@other_ip@" }
  provision "shell" {
    name   = "data"
    inline = "fake-slow @other_step@"
  }
}
provision "ansible" {
  name       = "site"
  playbook   = "site.yml"
  extra_vars = { a = @extra_vars@ }
  tags       = ["t@tags@"]
  skip_tags  = ["t@skip_tags@"]
  become     = @become@ == 1
  args       = ["--forks=@ansible_args@"]
}`

var keyedFiles = map[string]string{
	"lock/a": "@input@", "lock/@input_name@": "", "conf/a": "@source@", "conf/@source_name@": "", "three.sh": "fake-slow @script@",
	"site.yml": "[{name: p@playbook@, hosts: all, roles: [app]}]", "roles/app/templates/a.j2": "@template@",
	"group_vars/all.yml": "a: @group_vars_file@", "ansible.cfg": "# @ansible_cfg@", "README": "@unrelated@",
}

// keyedSteps are those of web, in order. Its knobs are by the first of them that a turn must run again.
var (
	keyedSteps = []string{"web:one", "web:two", "web:three", "shop:site"}
	knobs      = [][]string{
		strings.Fields(`box cpus memory disk_size firmware warm_start hostname cloud_init user insert_key cidr domain ip other_ip
			disk disk_name inline variable args env privileged input input_name`),
		strings.Fields("destination mode owner source source_name"),
		{"script"},
		strings.Fields(`playbook template group_vars_file ansible_cfg extra_vars tags skip_tags become ansible_args
			vars other_vars groups group_vars other_step`),
		strings.Fields("port boot_timeout unrelated"),
	}
)

// setKnobs writes the project anew. Each knob is 1 or 2.
func (r *rig) setKnobs(values map[string]int) {
	var pairs []string
	for knob, value := range values {
		pairs = append(pairs, "@"+knob+"@", strconv.Itoa(value))
	}
	fill := strings.NewReplacer(pairs...).Replace
	r.check(os.RemoveAll(r.dir + "/lock"))
	r.check(os.RemoveAll(r.dir + "/conf"))
	for name, text := range keyedFiles {
		r.write(fill(name), fill(text))
	}
	r.declare(fill(keyedLab))
}

func TestAnyChangeToTheKeyMisses(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			scenario(t, func(r *rig) {
				random := rand.New(rand.NewPCG(seed, 0))
				r.withAnsible("")
				r.write("box-1.img", string(fake.Box()))
				r.write("box-2.img", string(fake.Box())+strings.Repeat("\x01", 512))
				saved, first := map[string]int{}, map[string]int{}
				for step, names := range knobs {
					for _, knob := range names {
						saved[knob], first[knob] = 1+random.IntN(2), step
					}
				}
				r.setKnobs(saved)
				r.must("up")
				all, goBack := slices.Sorted(maps.Keys(saved)), r.bookmark()
				// Each knob alone, and then some together.
				for turn := range len(all) + 10 {
					turned := []string{all[turn%len(all)]}
					if turn >= len(all) {
						turned = []string{all[random.IntN(len(all))], all[random.IntN(len(all))], all[random.IntN(len(all))]}
					}
					values, from := maps.Clone(saved), len(keyedSteps)
					for _, knob := range turned {
						values[knob], from = 3-saved[knob], min(from, first[knob])
					}
					r.setKnobs(values)
					ran := stepsIn(r.exits(0, "rebuild -f"))
					for i, step := range keyedSteps {
						// The second step is quick, so it may have no checkpoint of its own.
						if must := i >= from; must != slices.Contains(ran, step) && (must || i != 1 || from != 2) {
							r.failf("after a change to %s, %q ran", turned, ran)
						}
					}
					if len(turned) > 1 { // and turned back, they match again
						r.setKnobs(saved)
						r.wantSteps("rebuild -f", "")
					}
					goBack()
				}
			})
		})
	}
}
