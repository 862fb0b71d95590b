package devfile

import (
	"regexp"
	"strings"

	"devbox/internal/lazy"
)

// These patterns keep names safe in a path, a shell, XML and an SSH configuration.
var (
	namePattern     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)
	userPattern     = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`)
	hostnamePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?)*$`)
	notInName       = regexp.MustCompile(`[^A-Za-z0-9_]+`)
)

// NameRule describes ValidName, as a hint.
const NameRule = "use up to 63 letters, digits, - and _, starting with a letter or a digit."

// ValidName reports whether a name is fit for a project, a machine or a snapshot.
func ValidName(name string) bool { return namePattern.MatchString(name) }

func checkName(b *Block, attribute, what, name string) bool {
	if !ValidName(name) {
		b.Faultf(attribute, "%q is not a valid %s name", name, what).WithHint(NameRule)
	}
	return ValidName(name)
}

func checkDomain(b *Block, attribute, name string) {
	if name != "" && !hostnamePattern.MatchString(name) {
		b.Faultf(attribute, "%s %q is not a valid DNS name", attribute, name).WithHint("use letters, digits and -, with dots between the parts.")
	}
}

// slug makes a valid name of a folder's.
func slug(folder string) string {
	name := strings.Trim(notInName.ReplaceAllString(folder, "-"), "-_")
	if name == "" {
		return "project"
	}
	return name[:min(len(name), 63)]
}

// groupName is a name as Ansible can take it.
func groupName(name string) string { return strings.ReplaceAll(name, "-", "_") }

var shellPattern = lazy.Regexp(`^(/[\w.+-]+)+$|^\w[\w.+-]*$`)

// ValidShell reports whether a text is a program's name or its absolute path.
func ValidShell(name string) bool { return shellPattern().MatchString(name) }

// ValidHostname reports whether a text is a DNS name.
func ValidHostname(name string) bool { return hostnamePattern.MatchString(name) }
