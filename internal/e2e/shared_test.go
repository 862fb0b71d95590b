//go:build guests

package e2e

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"devbox/internal/registry/registrytest"
)

const teamDevfile = `
shared_cache { url = "oci://%[1]s/shop/devbox" }
variable "token" {
  default   = "none"
  sensitive = true
}
machine "web" {
  box    = %[2]q
  cpus   = 1
  memory = 512
  disk "data" { size = 1 }
  folder "/project" {
    host = "."
    type = "two-way"
  }
  provision "shell" {
    name   = "files"
    inline = "head -c 20M /dev/urandom >/var/large; cat /project/.env /project/deps >/var/seen || :; cat /project/deps >/var/deps"
  }
  provision "shell" {
    name   = "marks"
    inline = "for f in /var/mark /dev/disk/by-id/virtio-data /run/mark; do cat /proc/sys/kernel/random/uuid >$f; done"
  }
  provision "shell" {
    name   = "secret"
    inline = "echo $TOKEN >/var/token"
    env    = { TOKEN = var.token }
    cache  = true
  }
}
`

const dotenvText, tokenText = "PASSWORD=the-text-of-a-dotenv-file", "a-token-that-must-stay-here"

func startRegistry(t *testing.T) *registrytest.Registry {
	t.Helper()
	dir, err := os.MkdirTemp("", "registry")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	r, err := registrytest.Start(dir, true)
	check(t, err)
	t.Cleanup(func() {
		r.Stop()
		check(t, os.RemoveAll(dir))
	})
	return r
}

// teammate is a clone of the team's project. Its devbox home is new, unless it is the pusher.
func teammate(t *testing.T, u user, devfile string, env []string, isPusher bool) *project {
	t.Helper()
	p := newProject(t, u, "", devfile)
	if p.env = env; !isPusher {
		// It outlasts the test, since a session daemon's pools may be made in it.
		p.env = append([]string{"DEVBOX_HOME=" + p.tool("mktemp", "-d")}, env...)
	}
	t.Cleanup(func() { p.must("cache", "clear") })
	p.write("deps", "one")
	p.tool("sh", "-c", "git init -q && git add .")
	return p
}

// keysOf returns the words by which the private and public keys in some files would show.
func keysOf(t *testing.T, pattern string) (words []string) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	check(t, err)
	equal(t, len(paths) > 0, true)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(t, err)
		lines := strings.Split(string(text), "\n")
		private, err := base64.StdEncoding.DecodeString(strings.Join(lines[1:len(lines)-2], ""))
		check(t, err)
		const publicAt, publicSize, seedAt = 43, 51, 161
		words = append(words, lines[4], string(private[seedAt:seedAt+32]), base64.StdEncoding.EncodeToString(private[publicAt:publicAt+publicSize]))
	}
	return words
}

// checkNothingHas searches every blob, unpacked.
func checkNothingHas(t *testing.T, r *registrytest.Registry, secrets []string) {
	t.Helper()
	unpacker, err := zstd.NewReader(nil)
	check(t, err)
	defer unpacker.Close()
	searched := false
	for _, path := range r.Blobs() {
		data, err := os.ReadFile(path)
		check(t, err)
		if plain, err := unpacker.DecodeAll(data, nil); err == nil {
			data = plain
		}
		searched = searched || bytes.Contains(data, []byte("head -c 20M /dev/urandom"))
		for _, secret := range secrets {
			if bytes.Contains(data, []byte(secret)) {
				t.Errorf("%s holds %q", path, secret)
			}
		}
	}
	equal(t, searched, true)
}

// checkOwnKeys returns the keys that the machine accepts and that devbox knows it by, which no blob may hold.
func (p *project) checkOwnKeys() []string {
	p.t.Helper()
	config := p.must("ssh-config").stdout
	pins := p.tool("sh", "-c", `cat "$DEVBOX_HOME"/projects/`+p.id()+"/machines/web/known_hosts")
	has(p.t, pins, `\A\* ecdsa-\S+ \S+\z`)
	accepted := p.in("web", asRoot+"sh -c 'cat /root/.ssh/authorized_keys* /home/*/.ssh/authorized_keys* 2>/dev/null' | grep -o 'AAAA[^ ]*' | sort -u")
	equal(p.t, accepted, strings.Fields(p.tool("sh", "-c", `ssh-keygen -yf "$DEVBOX_HOME"/projects/`+p.id()+"/machines/web/private_key"))[1])
	p.write("../ssh_config", config)
	equal(p.t, p.tool("ssh", "-F", "../ssh_config", "-o", "ControlPath=none", "web", "hostname"), "web")
	return []string{accepted, strings.Fields(pins)[2]}
}

func TestATeamProvisionsOnce(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	box := "oci://" + r.Host + "/shop/base:12"
	devfile := fmt.Sprintf(teamDevfile, r.Host, box)
	pusher := teammate(t, root, devfile, append(r.Env(), "DEVBOX_VAR_token="+tokenText), true)
	pusher.write(".env", dotenvText)
	pusher.must("box", "push", filepath.Join(images, "bookworm.qcow2"), box)
	pusher.must("up")
	push := pusher.must("cache", "push")
	has(t, push, "stopping before secret: it is given a sensitive value", "pushed warm image", "pushed checkpoint: files, marks")
	lacks(t, push, "note:")
	has(t, pusher.read("Devfile.lock.hcl"), `digest = "sha256:`)

	// From a system daemon to a session, with the memory.
	mate := teammate(t, unprivileged, devfile, r.Env(), false)
	mate.write("Devfile.lock.hcl", pusher.read("Devfile.lock.hcl"))
	has(t, mate.must("plan"), `fetch the box, and the checkpoint from the shared cache \(\d`, "restore checkpoint: files, marks")
	up := mate.must("up")
	has(t, up, "fetched checkpoint: files, marks", `restored checkpoint: files, marks \(made \d+ \w+ ago\)`, "provisioning: secret")
	lacks(t, up, "full boot|provisioning: (files|marks)|note:")
	has(t, mate.in("web", diskMarks+" /run/mark /var/seen"), `\A\S{36}\n\S{36}\nweb\nssh-ed25519 .*\n\S{36}\none\z`)
	mate.checkClock("web")
	secrets := append(mate.checkOwnKeys(), dotenvText, tokenText, registrytest.Password)
	secrets = append(secrets, keysOf(t, root.devboxHome()+"/insecure_key")...)
	secrets = append(secrets, keysOf(t, root.devboxHome()+"/projects/"+pusher.id()+"/machines/web/*_key")...)

	// One step changes, so only its layers and its memory travel.
	pusher.edit("for f in", "true; for f in")
	mate.edit("for f in", "true; for f in")
	push = pusher.must("cache", "push")
	has(t, push, "already there: checkpoint: files", "pushed checkpoint: files, marks")
	up = mate.must("rebuild", "-f")
	lacks(t, up, "provisioning: (files|marks)|note:")
	pushed := regexp.MustCompile(`pushed checkpoint: files, marks \(.*\)`).FindString(push.String())
	has(t, up, regexp.QuoteMeta(strings.Replace(pushed, "pushed", "fetched", 1)))
	equal(t, strings.Count(push.String(), "pushed checkpoint"), 1)
	checkNothingHas(t, r, secrets)

	// A cache that refuses the login costs one note.
	stranger := teammate(t, root, strings.Replace(devfile, box, filepath.Join(images, "bookworm.qcow2"), 1), r.Env()[:1], true)
	stranger.write("deps", "two")
	up = stranger.must("up")
	has(t, up, "provisioning: files")
	equal(t, strings.Count(up.String(), "going on without the shared cache: "+r.Host+" wants a login"), 1)
}

const labDevfile = `
shared_cache { url = %q }
network "lab" {}
machine "web" {
  nic "lab" {}
}
machine "db" {
  nic "lab" {}
}
provision "ansible" { playbook = "site.yml" }
`

const labPlay = `
- hosts: all
  gather_facts: false
  tasks:
    - raw: cat /proc/sys/kernel/random/uuid >mark
`

// The playbook is read by users with other homes. A lab's interfaces differ on a session daemon, so its memory does not fit there.
func TestLongAPushedLabRunsOnASessionDaemon(t *testing.T) {
	t.Parallel()
	cache := filepath.Join(labRoot, "lab-cache")
	clone := func(u user, isPusher bool) *project {
		p := teammate(t, u, fmt.Sprintf(small, "bookworm.qcow2")+fmt.Sprintf(labDevfile, cache), nil, isPusher)
		p.write("site.yml", labPlay)
		p.tool("git", "add", "site.yml")
		return p
	}
	pusher := clone(root, true)
	has(t, pusher.must("cache", "push"), "pushed checkpoint: ansible")
	up := pusher.must("up")
	has(t, up, `db +restored checkpoint: ansible \(made \d+ \w+ ago\)`)
	const marks = `cat mark; python3 -c 'import socket; socket.create_connection(("db", 22))'`
	mark := pusher.in("web", marks)
	pusher.destroyAll()

	// The teammate starts Ansible through a shim, as pyenv has it.
	mate := clone(unprivileged, false)
	shim := func(options string) {
		mate.write("../bin/ansible-playbook", "#!/bin/sh\nexec /usr/bin/ansible-playbook "+options+` "$@"`)
		mate.tool("chmod", "+x", "../bin/ansible-playbook")
	}
	mate.env = append(mate.env, "PATH="+mate.path("../bin")+":"+filepath.Dir(binary)+":/usr/bin:/bin")
	shim("")
	up = mate.must("up")
	has(t, up, `db +restored checkpoint: ansible .*disk alone`, "checkpoint saved")
	lacks(t, up, "provisioning:|note:")
	equal(t, mate.in("web", marks), mark)
	mate.checkOwnKeys()
	lacks(t, mate.must("rebuild", "-f"), "provisioning:|note:|disk alone|fetched")
	equal(t, mate.in("web", marks), mark)

	mate.must("destroy", "-f")
	shim("-e a=1")
	has(t, mate.must("plan"), `run provisioner ansible \(ansible-playbook's wrapper added\)`)
}

// Debian 12 pushes, and Debian 13 boots from the disks.
func TestLongAPushedMachineRunsOnANewerHost(t *testing.T) {
	t.Parallel()
	const cacheVariable = "TEAM_CACHE"
	cache := cmp.Or(os.Getenv(cacheVariable), filepath.Join(labRoot, "host-cache"))
	devfile := fmt.Sprintf(teamDevfile, "example.com", filepath.Join(images, "bookworm.qcow2"))
	p := teammate(t, root, devfile, []string{"DEVBOX_SHARED_CACHE=" + cache}, true)
	if os.Getenv(cacheVariable) == "" {
		p.must("cache", "push")
	}
	if !inOwnLab(t, newerHost, cacheVariable+"="+cache) {
		return
	}
	up := p.must("up")
	has(t, up, "restored checkpoint: files, marks .*disk alone, since its memory was saved under another", "checkpoint saved: marks")
	lacks(t, up, "full boot|provisioning: (files|marks)|note:")
	marks := p.in("web", diskMarks)
	p.checkOwnKeys()
	lacks(t, p.must("rebuild", "-f"), "provisioning:|note:|disk alone|fetched")
	equal(t, p.in("web", diskMarks), marks)
}

func TestLongAPushedVagrantBoxGetsKeysOfItsOwn(t *testing.T) {
	t.Parallel()
	env := []string{"DEVBOX_SHARED_CACHE=" + filepath.Join(labRoot, "vagrant-cache")}
	devfile := fmt.Sprintf(teamDevfile, "example.com", filepath.Join(images, "vagrant.box"))
	has(t, teammate(t, root, devfile, env, true).must("cache", "push"), "pushed checkpoint: first boot")
	mate := teammate(t, root, devfile, env, false)
	up := mate.must("up")
	has(t, up, `restored checkpoint: files, marks \(made \d+ \w+ ago\)`)
	lacks(t, up, "full boot|provisioning: (files|marks)|note:")
	mate.checkOwnKeys()
}
