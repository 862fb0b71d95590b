// Package cloudinit builds the seed that tells a guest's cloud-init who it is.
package cloudinit

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/kdomanski/iso9660"
	"go.yaml.in/yaml/v3"

	"devbox/internal/state"
)

// Seed is everything that devbox tells cloud-init.
type Seed struct {
	// InstanceID must stay the same for a machine's life: a new one makes cloud-init start over.
	InstanceID string
	Hostname   string
	// User is made with passwordless sudo and AuthorizedKey. Empty leaves the box's login and host keys alone.
	User          string
	AuthorizedKey string
	HostKey       state.Key
	// Script runs as root, before the user's own runcmd.
	Script string
	// BootScript runs as root at each boot, before sshd starts and before packages are installed.
	BootScript string
	NICs       []NIC
	Extra      UserConfig
}

// NIC is an interface for cloud-init to configure.
type NIC struct {
	state.NIC
	MAC string
}

type cloudConfig struct {
	Hostname       string       `yaml:"hostname"`
	FQDN           string       `yaml:"fqdn"`
	PreferFQDN     bool         `yaml:"prefer_fqdn_over_hostname"`
	ManageEtcHosts bool         `yaml:"manage_etc_hosts"`
	Users          []user       `yaml:"users,omitempty"`
	DefaultUser    *defaultUser `yaml:"user,omitempty"`
	PasswordLogin  *bool        `yaml:"ssh_pwauth,omitempty"`
	HostKeys       *hostKeys    `yaml:"ssh_keys,omitempty"`
	DeleteHostKeys bool         `yaml:"ssh_deletekeys"`
	BootCommands   [][3]string  `yaml:"bootcmd,omitempty"`
	Commands       [][3]string  `yaml:"runcmd,omitempty"`

	// The rest switches off work that only slows a first boot.
	Locale   string `yaml:"locale"` // "false": the schema of cloud-init 22.4 takes no boolean
	GrubDpkg struct {
		Enabled bool `yaml:"enabled"`
	} `yaml:"grub_dpkg"`
	SSH struct {
		EmitKeys bool `yaml:"emit_keys_to_console"`
	} `yaml:"ssh"`
	NoFingerprints bool `yaml:"no_ssh_fingerprints"`
}

type user struct {
	Name  string `yaml:"name"`
	Shell string `yaml:"shell"`
	Sudo  string `yaml:"sudo"`
	// No password matches "*". Locking would write "!", and then an sshd without PAM refuses keys too.
	Password string   `yaml:"hashed_passwd,omitempty"`
	Plain    quoted   `yaml:"plain_text_passwd,omitempty"`
	Lock     bool     `yaml:"lock_passwd"`
	Keys     []string `yaml:"ssh_authorized_keys"`
}

type hostKeys struct {
	Private string `yaml:"ed25519_private"`
	Public  string `yaml:"ed25519_public"`
}

// defaultUser is the one that cloud-init gives the top-level password and keys to.
type defaultUser struct {
	Name string `yaml:"name"`
	Lock bool   `yaml:"lock_passwd"`
}

// How cloud-init merges devbox's parts into the user's. As in merge, theirs wins, and lists are joined with ours first.
const (
	underTheirs = "dict(no_replace,recurse_list)+list(prepend)+str()"
	overTheirs  = "dict(replace)+list()+str()"
)

// UserData is devbox's cloud-config together with the user's user-data.
func (s Seed) UserData() ([]byte, error) {
	config := s.config()
	parts := slices.Clone(s.Extra.parts)
	switch {
	case s.Script == "":
	case len(parts) == 0:
		config.Commands = [][3]string{{"sh", "-c", s.Script}}
	default: // scripts run in the order of their names, and runcmd is only one of them
		parts = append(parts, part{kind: scriptType, filename: "0-devbox", body: "#!/bin/sh\n" + s.Script})
	}
	var ours yaml.Node
	if err := ours.Encode(config); err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(s.Extra.over(&ours))
	text = append([]byte(header+"\n"), text...)
	if err != nil || len(parts) == 0 {
		return text, err
	}
	parts = append(parts, part{kind: configType, filename: "devbox", mergeType: underTheirs, body: string(text)})
	if config.DefaultUser != nil {
		pinned, err := yaml.Marshal(map[string]*hostKeys{"ssh_keys": config.HostKeys})
		if err != nil {
			return nil, err
		}
		parts = append(parts, part{kind: configType, filename: "devbox-host-key", mergeType: overTheirs, body: header + "\n" + string(pinned)})
	}
	return joinParts(parts)
}

func (s Seed) config() cloudConfig {
	short, _, qualified := strings.Cut(s.Hostname, ".")
	config := cloudConfig{Hostname: short, FQDN: s.Hostname, PreferFQDN: qualified, Locale: "false", NoFingerprints: true}
	if len(s.NICs) > 0 {
		config.BootCommands = [][3]string{{"sh", "-c", s.correctNames()}}
	}
	if s.BootScript != "" {
		config.BootCommands = append(config.BootCommands, [3]string{"sh", "-c", s.BootScript})
	}
	if s.User == "" {
		return config
	}
	login := user{
		Name: s.User, Shell: "/bin/sh", Sudo: "ALL=(ALL) NOPASSWD:ALL",
		Keys: append([]string{s.AuthorizedKey}, s.Extra.authorizedKeys()...),
	}
	if password := s.Extra.password(); password == "" || cryptHash().MatchString(password) {
		login.Password = cmp.Or(password, "*")
	} else {
		login.Plain = quoted(password)
	}
	config.Users = []user{login}
	if slices.ContainsFunc(s.Extra.parts, part.configures) {
		config.DefaultUser = &defaultUser{Name: s.User} // only the guest can see its password and keys
	}
	config.PasswordLogin, config.DeleteHostKeys = new(false), true
	config.HostKeys = &hostKeys{s.HostKey.Private, s.HostKey.Public}
	return config
}

// MetaData names the instance.
func (s Seed) MetaData() ([]byte, error) {
	return yaml.Marshal(struct {
		InstanceID string `yaml:"instance-id"`
		Hostname   string `yaml:"local-hostname"`
	}{s.InstanceID, s.Hostname})
}

// ISO is the seed as a NoCloud disk. It holds a private key.
func (s Seed) ISO() ([]byte, error) {
	writer, err := iso9660.NewWriter()
	if err != nil {
		return nil, err
	}
	defer func() { _ = writer.Cleanup() }()
	for name, render := range map[string]func() ([]byte, error){
		"user-data": s.UserData, "meta-data": s.MetaData, "network-config": s.NetworkConfig,
	} {
		text, err := render()
		if err == nil {
			err = writer.AddFile(bytes.NewReader(text), name)
		}
		if err != nil {
			return nil, err
		}
	}
	var image bytes.Buffer
	err = writer.WriteTo(&image, "cidata")
	return image.Bytes(), err
}
