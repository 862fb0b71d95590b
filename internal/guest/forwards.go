package guest

import (
	"strconv"
	"strings"

	"devbox/internal/lazy"
	"devbox/internal/ui"
)

const (
	hostForm   = `(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.*-]*)`
	socketForm = `/[^:\x00-\x1f]+`
)

var (
	// forwardForm is where a forward listens, and then where it leads: a port, a host and port, or a socket's path.
	forwardForm  = lazy.Regexp(`^(?:(?:` + hostForm + `:)?(\d+)|` + socketForm + `):(?:` + hostForm + `:(\d+)|` + socketForm + `)$`)
	shortForward = lazy.Regexp(`^(\d+)(?::(\d+))?$`)
)

// ParseForwards checks the values of a flag like OpenSSH's -L, and spells out the short forms PORT and PORT:PORT.
func ParseForwards(flag string, values []string) (forwards []string, err error) {
	for _, value := range values {
		forward := value
		if short := shortForward().FindStringSubmatch(value); short != nil {
			forward = short[1] + ":localhost:" + value[strings.LastIndex(value, ":")+1:]
		}
		ports := forwardForm().FindStringSubmatch(forward)
		if ports == nil || !isPort(ports[1]) || !isPort(ports[2]) {
			return nil, ui.Errorf("%s %q is not a forward", flag, value).
				WithHint("write PORT, PORT:PORT or [ADDRESS:]PORT:HOST:PORT, with ports from 1 to 65535.")
		}
		forwards = append(forwards, forward)
	}
	return forwards, nil
}

// isPort also accepts no text, which stands for a socket.
func isPort(text string) bool {
	number, err := strconv.ParseUint(text, 10, 16)
	return text == "" || err == nil && number > 0
}
