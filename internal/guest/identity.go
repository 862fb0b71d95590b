package guest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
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
	return newScript("login").line(`authorize "$HOME" `+Words(words...)).call("sync").run(ctx, r, false, "installing the machine's key")
}

// Claim does for a box with its own login what cloud-init would: it sets the host name and locks the users' passwords.
func Claim(ctx context.Context, r Runner, hostname string, users ...string) error {
	return newScript("login", "names").call(append([]string{"lock_passwords"}, users...)...).
		call("set_hostname", hostname).call("sync").run(ctx, r, true, "locking the password and setting the host name")
}

// SetHostKey replaces the guest's host key. New connections see it.
func SetHostKey(ctx context.Context, r Runner, key state.Key) error {
	return newScript("login").call("set_host_key", key.Private, key.Public).call("sync").run(ctx, r, true, "installing the host key")
}

// PrepareTemplate readies a booted guest to be saved and copied. Each copy must then get an Identity.
func PrepareTemplate(ctx context.Context, r Runner, user string) error {
	return newScript().line(TemplateScript(user)).run(ctx, r, true, "preparing the guest")
}

// TemplateScript is what PrepareTemplate runs. An image that was prepared by another is outdated.
func TemplateScript(user string) string {
	return newScript("warm").call("prepare_template", user).String()
}

// Identity is what makes a restored copy of a template a machine of its own.
type Identity struct {
	Hostname string
	HostKey  state.Key
	Key      string // the public login key
	Retired  string // the public key that the template accepts
	Devices  bool   // it has interfaces or disks that the template lacked
	Setup    Setup
}

// Apply gives the identity in one round trip.
func (id Identity) Apply(ctx context.Context, r Runner) error {
	var machineID [16]byte
	_, _ = rand.Read(machineID[:]) // never fails
	user := id.Setup.User
	s := newScript(append([]string{"warm"}, setupLibraries...)...).
		call("reseed", rand.Text()+rand.Text()).
		call("set_clock", now()).
		call("set_host_key", id.HostKey.Private, id.HostKey.Public).
		line("authorize "+home(user)+" "+Words(id.Key, keyText(id.Retired))).
		call("set_hostname", id.Hostname).
		call("set_machine_id", hex.EncodeToString(machineID[:]))
	if id.Devices {
		s.call("find_devices")
	}
	return id.Setup.addTo(s).call("finish_clone", user).run(ctx, r, true, "giving the machine its identity")
}

// Scrub frees a guest of its identity and keys, and shuts it down. Nobody can log in to it again.
func Scrub(ctx context.Context, r Runner, user string, vagrant bool) error {
	s := newScript("names", "scrub").line("scrub " + home(user))
	if vagrant {
		s.call("reopen", user)
	}
	if err := s.call("trim").run(ctx, r, true, "removing the identity"); err != nil {
		return err
	}
	return PowerOff(ctx, r)
}
