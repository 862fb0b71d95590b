package build

import "devbox/internal/trace"

// These names WithAnsible stand for the program itself.
const (
	// AnsibleRelease is the file that holds its version. It stands for all of its own code.
	AnsibleRelease = "ansible/release.py"
	// AnsibleWrapper is no file: its digest is Ansible.Wrapper.
	AnsibleWrapper = "ansible-playbook"
)

// Ansible is how the ansible-playbook in PATH starts. It is empty if that cannot be seen.
type Ansible struct {
	// Path is the search path of its Python.
	Path []string
	// Variables holds a digest of each in its environment, by name.
	Variables map[string]string
	// Wrapper digests the arguments, settings and Python code that a wrapper adds. It is empty if there are none.
	Wrapper string
}

// Digest is that of a name WithAnsible: the HostDigest of it in the first folder of Path that has it.
func (a Ansible) Digest(name string, use trace.Use) string {
	if name == AnsibleWrapper {
		return a.Wrapper
	}
	for _, dir := range a.Path {
		if digest := HostDigest(dir, name, use); digest != "" {
			return digest
		}
	}
	return ""
}
