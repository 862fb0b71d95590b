package devfile

import (
	"os"
	"path/filepath"
)

// vagrantWords says what stands for each name that a Vagrantfile has, and a Devfile does not.
var vagrantWords = map[string]string{
	"synced_folder":    `write folder "/guest/path" { host = "." }`,
	"forwarded_port":   `write a port "NAME" block, with guest and host`,
	"private_network":  `declare network "NAME" {}, and give the machine nic "NAME" {}`,
	"public_network":   `declare a network with mode = "bridge", and give the machine a nic on it`,
	"network":          `write nic "NAME" {} for a network, or a port "NAME" block for a forwarded port`,
	"define":           `write machine "NAME" { … }`,
	"vm":               `write machine "NAME" { … }, and defaults { … } for what all machines share`,
	"trigger":          `write a provision "local" block, with run = "always", "before-halt" or "before-destroy"`,
	"virtualbox":       "set cpus and memory in the machine; devbox runs it on libvirt",
	"box_url":          "give the URL as the box",
	"box_version":      "leave it out; Devfile.lock.hcl pins the image",
	"host_ip":          "write bind",
	"auto_correct":     "leave host out, and devbox picks a free port",
	"auto_config":      "write configure",
	"netmask":          "give the network a cidr",
	"disabled":         "write enabled = false",
	"rsync__exclude":   "write exclude",
	"username":         "write user",
	"private_key_path": "write private_key",
	"path":             "write script",
	"inventory_path":   "write inventory, which is a list",
	"galaxy_role_file": "write galaxy_file",
	"raw_arguments":    "write args",
	"host_vars":        "set vars in each machine",
}

// vagrantWordsOnlyIn limits those that other blocks' users may type for other reasons.
var vagrantWordsOnlyIn = map[string]string{"path": "provision", "username": "ssh", "network": "machine"}

// vagrantHint returns the hint for a name of Vagrant's that is unknown in a block, or "".
func vagrantHint(blockType, name string) string {
	if only := vagrantWordsOnlyIn[name]; vagrantWords[name] == "" || only != "" && only != blockType {
		return ""
	}
	return "in a Devfile, " + vagrantWords[name] + "."
}

// VagrantfileIn returns the Vagrantfile in a folder, or "".
func VagrantfileIn(dir string) string {
	for _, name := range []string{os.Getenv("VAGRANT_VAGRANTFILE"), "Vagrantfile", "vagrantfile"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// FindVagrantfile returns the Vagrantfile in dir or its nearest parent, or "".
func FindVagrantfile(dir string) string {
	for ; ; dir = filepath.Dir(dir) {
		if found := VagrantfileIn(dir); found != "" || dir == filepath.Dir(dir) {
			return found
		}
	}
}
