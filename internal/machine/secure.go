package machine

import (
	"cmp"
	"context"

	"devbox/internal/box"
	"devbox/internal/guest"
	"devbox/internal/state"
)

// firstTarget offers the machine's own key and, until first contact is over,
// whatever else may let devbox in. So a swap that was cut short can be repeated.
func (v *vm) firstTarget() (guest.Target, error) {
	target := guest.TargetOf(v.record)
	if v.record.Login.Secured {
		return target, nil
	}
	if _, err := state.EnsureKey(v.record.KeyPath()); err != nil && v.record.Login.SharedKey == "" {
		return target, err
	}
	target.Keys = append(target.Keys, v.firstKeys()...)
	if v.record.Login.Own {
		target.PinFirst = true
		if v.config != nil {
			target.Password = v.config.SSH.Password
		}
		if v.record.Login.Vagrant {
			target.Password = cmp.Or(target.Password, vagrantLogin)
		}
	}
	return target, nil
}

// firstKeys are the private keys that a new guest may accept. There are at most four, since sshd allows six tries.
func (v *vm) firstKeys() []string {
	switch login := v.record.Login; {
	case !login.Own:
		return []string{v.p.Home.InsecureKeyPath()}
	case v.config != nil && v.config.SSH.PrivateKey != "":
		return []string{v.config.SSH.PrivateKey}
	case login.Vagrant:
		return distinctKeys(box.VagrantKeys(), 3)
	}
	return nil
}

func distinctKeys(paths []string, most int) (distinct []string) {
	seen := map[string]bool{}
	for _, path := range paths {
		if key, err := guest.ReadKey(path); err == nil && !seen[state.PublicText(key.PublicKey())] && len(distinct) < most {
			seen[state.PublicText(key.PublicKey())], distinct = true, append(distinct, path)
		}
	}
	return distinct
}

// secure is first contact: it leaves the guest with no credential that anyone else has.
func (v *vm) secure(ctx context.Context, conn *guest.Conn) error {
	r := v.record
	if r.Login.Secured {
		return nil
	}
	// A cluster's template is not devbox's to lock: its own login stays, beside the machine's key.
	keepOwn := r.Login.Own && v.onCluster()
	paths := []string{r.KeyPath()}
	if !keepOwn {
		paths = append(paths, v.firstKeys()...)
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
	switch {
	case r.Login.Vagrant:
		err = guest.Claim(ctx, conn, r.Spec.Hostname, r.Login.User, "root")
	case r.Login.Own && !keepOwn:
		err = guest.Claim(ctx, conn, r.Spec.Hostname, r.Login.User)
	case !r.Login.Own && v.onCluster():
		err = v.replaceHostKey(ctx, conn)
	}
	if err != nil {
		return err
	}
	r.Login.Secured = true
	return r.Save()
}

// replaceHostKey retires the seeded host key, which others on a cluster can read.
func (v *vm) replaceHostKey(ctx context.Context, conn *guest.Conn) error {
	r := v.record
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
