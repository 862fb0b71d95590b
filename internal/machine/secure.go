package machine

import (
	"cmp"
	"context"
	"os"

	"devbox/internal/box"
	"devbox/internal/guest"
	"devbox/internal/state"
)

// firstTarget offers the machine's own key and, until first contact is over,
// whatever else may let devbox in. So a swap that was cut short can be repeated.
func firstTarget(m *Machine) (guest.Target, error) {
	target := guest.TargetOf(m.record)
	if m.record.Login.Secured {
		return target, nil
	}
	if _, err := state.EnsureKey(m.record.KeyPath()); err != nil && m.record.Login.SharedKey == "" {
		return target, err
	}
	target.Keys = append(target.Keys, firstKeys(m)...)
	if m.record.Login.Own {
		target.PinFirst = true
		target.Password = m.slot.Settings.Password
		if m.record.Login.Vagrant {
			target.Password = cmp.Or(target.Password, vagrantLogin)
		}
	}
	return target, nil
}

// boxKeyPath holds the key that a packaged box brings.
func boxKeyPath(r *state.Machine) string { return r.Path("box_key") }

// firstKeys are the private keys that a new guest may accept. There are at most four, since sshd allows six tries.
func firstKeys(m *Machine) []string {
	_, noBoxKey := os.Stat(boxKeyPath(m.record))
	switch login := m.record.Login; {
	case noBoxKey == nil:
		return []string{boxKeyPath(m.record)}
	case !login.Own:
		return []string{m.slot.insecureKeyPath()}
	case m.slot.Settings.PrivateKey != "":
		return []string{m.slot.Settings.PrivateKey}
	case login.Vagrant:
		return distinctKeys(box.VagrantKeys(), 3)
	}
	return nil
}

func distinctKeys(paths []string, most int) (distinct []string) {
	seen := map[string]bool{}
	for _, path := range paths {
		key, err := guest.ReadKey(path)
		if err != nil {
			continue
		}
		if public := state.PublicText(key.PublicKey()); !seen[public] {
			seen[public] = true
			distinct = append(distinct, path)
		}
	}
	return distinct[:min(len(distinct), most)]
}

// secure is first contact: it leaves the guest with no credential that anyone else has.
func secure(ctx context.Context, m *Machine, conn guest.Runner) error {
	r := m.record
	if r.Login.Secured {
		return nil
	}
	// A cluster's template is not devbox's to lock: its own login stays, beside the machine's key.
	keepOwn := r.Login.Own && !m.hv.Can.LockBoxLogins
	paths := []string{r.KeyPath()}
	if !keepOwn {
		paths = append(paths, firstKeys(m)...)
	}
	var public []string
	for _, path := range paths {
		key, err := guest.ReadKey(path)
		if err != nil {
			return err
		}
		public = append(public, state.PublicText(key.PublicKey()))
	}
	if err := guest.SwapKey(ctx, conn, public[0], public); err != nil {
		return err
	}
	var err error
	if r.Login.WindowsShell, err = guest.WindowsShell(ctx, conn); err != nil {
		return err
	}
	switch {
	case r.Login.Vagrant:
		err = guest.Claim(ctx, conn, r.Spec.Hostname, r.Login.User, "root")
	case r.Login.Own && !keepOwn:
		err = guest.Claim(ctx, conn, r.Spec.Hostname, r.Login.User)
	case !r.Login.Own && !m.hv.Can.KeepSeedPrivate:
		err = replaceHostKey(ctx, m, conn)
	}
	if err != nil {
		return err
	}
	r.Login.Secured = true
	return r.Save()
}

// replaceHostKey retires the seeded host key, which others on a cluster can read.
func replaceHostKey(ctx context.Context, m *Machine, conn guest.Runner) error {
	r := m.record
	seeded, err := state.EnsureKey(r.HostKeyPath())
	if err != nil {
		return err
	}
	own, err := state.EnsureKey(r.Path("own_host_key"))
	if err != nil {
		return err
	}
	if err := guest.Pin(r.KnownHostsPath(), own.Public, seeded.Public); err != nil {
		return err
	}
	// cloud-init must be done with the seeded key, and may still be giving the user its way to root.
	if result, err := guest.AwaitCloudInit(ctx, conn); err != nil && !result.Ran {
		return err
	}
	if err := guest.SetHostKey(ctx, conn, own); err != nil {
		return err
	}
	return guest.Pin(r.KnownHostsPath(), own.Public)
}
