package libvirt

import (
	"net/url"
	"strings"

	"devbox/internal/guest"
	"devbox/internal/ui"
)

const (
	systemURI  = "qemu:///system"
	sessionURI = "qemu:///session"
	uriHint    = "use qemu:///system, qemu:///session or qemu+ssh://USER@HOST/system."
)

// uri is a libvirt URI of a kind that devbox can work with.
type uri struct {
	text    string
	session bool
	socket  string // overrides the daemon's usual one

	host, port, user, keyFile string // for qemu+ssh
}

func parseURI(text string) (uri, error) {
	parsed, err := url.Parse(text)
	if err != nil {
		return uri{}, ui.Errorf("the libvirt URI cannot be read").WithHint(uriHint)
	}
	refuse := func(reason string) (uri, error) {
		return uri{}, ui.Errorf("libvirt URI %s: %s", parsed.Redacted(), reason).WithHint(uriHint)
	}
	query := parsed.Query()
	u := uri{
		text: text, session: parsed.Path == "/session", socket: query.Get("socket"),
		host: parsed.Hostname(), port: parsed.Port(), user: parsed.User.Username(), keyFile: query.Get("keyfile"),
	}
	for parameter := range query {
		if parameter != "socket" && parameter != "keyfile" {
			return refuse("the parameter " + parameter + " is not supported; put SSH settings in ~/.ssh/config")
		}
	}
	_, hasPassword := parsed.User.Password()
	local := parsed.Scheme == "qemu" || parsed.Scheme == "qemu+unix"
	switch {
	case parsed.Scheme == "qemu+tcp", parsed.Scheme == "qemu+tls", local && u.host != "":
		return refuse("tcp and tls carry only libvirt itself, and devbox must reach the guest's SSH too")
	case !local && (parsed.Scheme != "qemu+ssh" || u.host == ""):
		return refuse("only QEMU, on this computer or through SSH, is supported")
	case !u.session && parsed.Path != "/system":
		return refuse("it must end in /system or /session")
	case hasPassword:
		return refuse("it cannot hold a password; use an SSH key")
	case strings.HasPrefix(u.host, "-"):
		return refuse("that is not a host name")
	}
	return u, nil
}

func (u uri) remote() bool { return u.host != "" }

// local is the URI as the daemon itself knows it.
func (u uri) local() string {
	if u.session {
		return sessionURI
	}
	return systemURI
}

// ssh is the command that logs in to the remote host, under the user's own OpenSSH configuration.
func (u uri) ssh(flags ...string) []string {
	argv := []string{"ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "-o", "ClearAllForwardings=yes"}
	for _, option := range [][2]string{{"-p", u.port}, {"-l", u.user}, {"-i", u.keyFile}} {
		if option[1] != "" {
			argv = append(argv, option[:]...)
		}
	}
	return append(append(argv, flags...), "--", u.host)
}

// relay is the command whose input and output lead to the remote daemon.
func (u uri) relay() []string {
	if u.socket != "" {
		return append(u.ssh(), guest.Words("nc", "-U", u.socket))
	}
	return append(u.ssh(), guest.Words("virt-ssh-helper", u.local()))
}
