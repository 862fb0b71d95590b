package guest

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"devbox/internal/ui"
)

// Option is one OpenSSH setting, with its value already quoted for OpenSSH.
type Option struct{ Name, Value string }

// Options make OpenSSH log in as Dial does: with one key, and a verified host key.
func (t Target) Options() []Option {
	options := []Option{
		{"HostName", t.Host},
		{"Port", strconv.Itoa(t.Port)},
		{"User", t.User},
		{"IdentityFile", QuotePath(t.Keys[0])},
		{"IdentitiesOnly", "yes"},
		{"UserKnownHostsFile", QuotePath(t.KnownHosts)},
		{"GlobalKnownHostsFile", "/dev/null"},
		{"StrictHostKeyChecking", "yes"},
		{"UpdateHostKeys", "no"},
		{"PreferredAuthentications", "publickey"},
		// Post-quantum exchanges cost an emulated guest most of a second.
		{"KexAlgorithms", "curve25519-sha256,ecdh-sha2-nistp256,diffie-hellman-group14-sha256"},
		{"ServerAliveInterval", "15"},
		{"ServerAliveCountMax", "8"},
		{"LogLevel", "ERROR"},
	}
	if len(t.Proxy) > 0 {
		options = append(options, Option{"ProxyCommand", strings.ReplaceAll(Words(t.Proxy...), "%", "%%")})
	}
	return options
}

// QuotePath writes a path as OpenSSH's configuration needs it.
func QuotePath(path string) string {
	if plainWord.MatchString(path) {
		return path
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`).Replace(path) + `"`
}

// Flags turns options into a command line.
func Flags(options []Option) []string {
	var flags []string
	for _, o := range options {
		flags = append(flags, "-o", o.Name+"="+o.Value)
	}
	return flags
}

// HostBlock is an entry for ~/.ssh/config.
func HostBlock(names []string, options []Option) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Host %s\n", strings.Join(names, " "))
	for _, o := range options {
		fmt.Fprintf(&b, "  %s %s\n", o.Name, o.Value)
	}
	return b.String()
}

// FindOpenSSH returns the path of the ssh command.
func FindOpenSSH() (string, error) {
	path, err := exec.LookPath("ssh")
	if err != nil {
		return "", ui.Errorf("OpenSSH's ssh command is not installed").WithHint("run `devbox doctor` for the package to install.")
	}
	return path, nil
}

// arguments ignores the user's own configuration, whose `Host *` could redirect or break the login.
func (t Target) arguments(more []Option, flags ...string) []string {
	arguments := append([]string{"-F", "/dev/null"}, Flags(append(t.Options(), more...))...)
	return append(append(arguments, flags...), "--", t.Host)
}
