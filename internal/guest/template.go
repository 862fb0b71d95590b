package guest

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"devbox/internal/agent"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func templateScript(user string) *script {
	return agentScript(user, "clock", "login", "package-jobs", "template").
		call("pause_package_jobs").
		call("await_package_jobs").
		call("prepare_template", user)
}

// TemplateScript is all that PrepareTemplate runs. An image that was prepared by another is outdated.
func TemplateScript(user string) string { return templateScript(user).String() }

// logoutTime lets a guest finish with a login, so that not every copy has to.
const logoutTime = 700 * time.Millisecond

// PrepareTemplate readies a booted guest to be saved and copied, and closes conn.
// From then on it answers no login until its seed disk starts with an Identity's Message.
func PrepareTemplate(ctx context.Context, conn Conn, user string) error {
	err := withAgent(ctx, conn, user, func() error { return templateScript(user).run(ctx, conn, true, "preparing the guest") })
	if conn.Close(); err != nil {
		return err
	}
	return Sleep(ctx, logoutTime)
}

// Identity is what makes a restored copy of a template a machine of its own.
type Identity struct {
	Hostname string
	HostKey  state.Key
	Key      string   // the public login key
	Retired  string   // the public key that the template accepts
	Devices  bool     // it may have interfaces or disks that the template lacked
	Folders  []string // those that a sync is about to fill
	Setup    Setup
	// UUID is the one that the hardware has from its next boot on.
	UUID string
	// Provisioned means that steps are about to run.
	Provisioned bool
}

const identityFailure = "devbox: this machine did not get its identity"

// Message is the bytes to write over the start of the copy's seed disk: a random seed, and a script.
// The keys come last in it, so a login with them proves that all of it has run.
func (id Identity) Message() ([]byte, error) {
	var random [16]byte
	_, _ = rand.Read(random[:]) // never fails
	user, machineID := id.Setup.User, fmt.Sprintf("%x", random)
	s := newScript(append([]string{"clock", "clone", "package-jobs"}, setupLibraries...)...).
		call("report_failure", identityFailure).
		call("pause_package_jobs").
		call("catch_up_clock").
		call("set_hostname", id.Hostname).
		call("set_machine_id", machineID).
		call("set_boot_ids", uuid.NewString(), id.UUID)
	if id.Devices {
		s.call("find_devices")
	}
	for _, folder := range id.Folders {
		s.call("make_folder", user, folder)
	}
	id.Setup.addTo(s).
		call("write_host_key", id.HostKey.Private, id.HostKey.Public).
		line("authorize "+home(user)+" "+Words(id.Key, keyText(id.Retired))).
		call("open_clone").
		call("settle_clone", user, machineID, strconv.Itoa(id.quietSeconds()))
	return s.identityMessage()
}

func (s *script) identityMessage() ([]byte, error) {
	var random [agent.SeedSize]byte
	_, _ = rand.Read(random[:]) // never fails
	message := bytes.NewBuffer(append([]byte(agent.IdentityMagic), random[:]...))
	packer := zlib.NewWriter(message)
	_, err := packer.Write([]byte(s.whole()))
	if err = errors.Join(err, packer.Close()); err == nil && message.Len() > agent.IdentityRoom {
		err = errors.New("its names and interfaces are too many to hand over")
	}
	return message.Bytes(), err
}

// quietSeconds is how long the restart of journald waits. It costs an emulated guest a third of its whole start,
// which the first login, and the machines that start beside it, would wait for.
func (id Identity) quietSeconds() int {
	if id.Provisioned {
		return 0
	}
	return min(2*len(id.Setup.Hosts)*len(id.Setup.Hosts), 300)
}

// AwaitIdentity returns once a restored copy accepts a login under its own keys.
func AwaitIdentity(ctx context.Context, login func(context.Context) error, console func(context.Context) (string, error)) error {
	for start := time.Now(); login(ctx) != nil; {
		text, err := console(ctx)
		if err == nil && strings.Contains(text, identityFailure) {
			err = errors.New(ui.LastLines(text, 1))
		}
		if err == nil {
			err = Sleep(ctx, min(10*time.Millisecond+time.Since(start)/20, time.Second))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
