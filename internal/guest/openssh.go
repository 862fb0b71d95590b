package guest

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"devbox/internal/ui"
)

// Option is one OpenSSH setting, with its value already quoted for OpenSSH.
type Option struct{ Name, Value string }

// quickExchange goes before OpenSSH's own list, whose post-quantum exchanges cost an emulated guest most of a second.
var quickExchange = Option{"KexAlgorithms", "^curve25519-sha256,curve25519-sha256@libssh.org"}

// knowsPreferences is false of an OpenSSH before 8.1, which refuses a list that starts with ^.
var knowsPreferences = sync.OnceValue(func() bool {
	version, _ := exec.Command("ssh", "-V").CombinedOutput()
	return !regexp.MustCompile(`OpenSSH_([1-7]\.|8\.0)`).Match(version)
})

// Options make OpenSSH log in as Dial does: with one key, and a verified host key.
func (t Target) Options() []Option {
	if knowsPreferences() {
		return append(t.plainOptions(), quickExchange)
	}
	return t.plainOptions()
}

// plainOptions are enough for a session on an open login, and spare it the process that asks ssh for its version.
func (t Target) plainOptions() []Option {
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
// More comes first, and so wins.
func (t Target) arguments(more []Option, flags ...string) []string {
	return t.argumentsWith(slices.Concat(more, t.Options()), flags)
}

// argumentsOver are those of a session on the login that is open at a socket.
func (t Target) argumentsOver(socket string, flags ...string) []string {
	return t.argumentsWith(append(t.plainOptions(), Option{"ControlPath", socket}), flags)
}

func (t Target) argumentsWith(options []Option, flags []string) []string {
	arguments := append([]string{"-F", "/dev/null"}, Flags(options)...)
	return append(append(arguments, flags...), "--", t.Host)
}
