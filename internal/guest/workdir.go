package guest

import (
	"fmt"
	"path"
	"strings"
)

// FromHome turns a user's guest path into one for a shell that is in the home folder.
func FromHome(guestPath string) string {
	if guestPath == "~" || strings.HasPrefix(guestPath, "~/") {
		return "." + guestPath[1:]
	}
	if path.IsAbs(guestPath) {
		return guestPath
	}
	return "./" + guestPath
}

func (s Session) cannotEnter() string {
	return fmt.Sprintf("devbox: nothing was run, since the guest cannot enter %s. "+
		"Create or sync that folder, or choose another with --workdir.", s.Workdir)
}

// enterWorkdir goes before a command, which must never run in another folder than the one meant.
// It means the same in sh and in fish, and csh stops at a failed cd.
func (s Session) enterWorkdir() string {
	if s.Workdir == "" {
		return ""
	}
	refuse := Words("sh", "-c", fmt.Sprintf(`printf '%%s\n' "$1" >&2; exit %d`, sshFailed), "sh", s.cannotEnter())
	return "cd " + Quote(FromHome(s.Workdir)) + " || exec " + refuse + "; "
}

// shellInWorkdir is the command line for a login shell. A person gets one anyway, and can see where it is.
func (s Session) shellInWorkdir() string {
	otherwise, message := fmt.Sprint("exit ", sshFailed), s.cannotEnter()
	if s.Terminal {
		otherwise, message = ":", fmt.Sprintf("devbox: the guest cannot enter %s, so this shell starts in the home folder.", s.Workdir)
	}
	script := `cd "$1" 2>/dev/null || { printf '%s\n' "$2" >&2; ` + otherwise + `; }; exec "${SHELL:-/bin/sh}" -l`
	return "exec " + Words("sh", "-c", script, "sh", FromHome(s.Workdir), message)
}
