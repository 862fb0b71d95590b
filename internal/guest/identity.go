package guest

import (
	"context"
	"strings"

	"devbox/internal/state"
)

// vagrantKeyComment ends each of Vagrant's published keys.
const vagrantKeyComment = "vagrant insecure public key"

// keyText is the part of a public key's line that identifies it.
func keyText(public string) string { return strings.Fields(public)[1] }

// SwapKey lets the public key in as the logged-in user, and shuts out the retired ones and Vagrant's.
func SwapKey(ctx context.Context, r Runner, public string, retired []string) error {
	words := []string{public, vagrantKeyComment}
	for _, key := range retired {
		words = append(words, keyText(key))
	}
	return newScript("login").line(`authorize "$HOME" `+Words(words...)).call("sync").
		onWindows(PowerShell{Library: "login", Script: Call("Grant-Key", words...)}).run(ctx, r, false, "installing the machine's key")
}

// Claim does for a box with its own login what cloud-init would: it sets the host name and locks the users' passwords.
func Claim(ctx context.Context, r Runner, hostname string, users ...string) error {
	return newScript("login", "names").call(append([]string{"lock_passwords"}, users...)...).
		call("set_hostname", hostname).call("read_spare_keys").call("sync").notOnWindows().
		run(ctx, r, true, "locking the password and setting the host name")
}

// SetHostKey replaces the guest's host key. New connections see it.
func SetHostKey(ctx context.Context, r Runner, key state.Key) error {
	return newScript("login").call("write_host_key", key.Private, key.Public).call("sync").call("reload_sshd").run(ctx, r, true, "installing the host key")
}

// Scrub frees a guest of its identity, its keys and all in its shared folders, and shuts it down.
// Only the public key, if there is one, logs in again.
func Scrub(ctx context.Context, r Runner, user, public string, folders []string) error {
	s := newScript("login", "names", "scrub").call(append([]string{"empty_folders"}, folders...)...).line("scrub " + home(user))
	if public != "" {
		s.line(Words("reset_box_login", user, public) + " " + home(user))
	}
	if err := s.call("trim", "/").run(ctx, r, true, "removing the machine's keys and id"); err != nil {
		return err
	}
	return PowerOff(ctx, r)
}
