package libvirt

import (
	"crypto/rand"
	"encoding/base64"

	x "libvirt.org/go/libvirtxml"
)

// newDisplayPassword has eight characters, since VNC takes no more.
func newDisplayPassword() string {
	var secret [6]byte
	_, _ = rand.Read(secret[:]) // it never fails
	return base64.RawURLEncoding.EncodeToString(secret[:])
}

// graphics has a password, since any local user can connect. Viewers get it from libvirt.
func (l layout) graphics() []x.DomainGraphic {
	switch l.spec.Setting(settingGraphics) {
	case "vnc":
		return []x.DomainGraphic{{VNC: &x.DomainGraphicVNC{AutoPort: "yes", Listen: "127.0.0.1", Passwd: l.displayPassword}}}
	case "spice":
		return []x.DomainGraphic{{Spice: &x.DomainGraphicSpice{AutoPort: "yes", Listen: "127.0.0.1", Passwd: l.displayPassword}}}
	}
	return nil
}

// lockDisplays gives a password to each display that lacks one, and reports whether there was any.
func lockDisplays(def *x.Domain) (changed bool) {
	for _, g := range def.Devices.Graphics {
		switch {
		case g.VNC != nil && g.VNC.Passwd == "":
			g.VNC.Passwd, changed = newDisplayPassword(), true
		case g.Spice != nil && g.Spice.Passwd == "":
			g.Spice.Passwd, changed = newDisplayPassword(), true
		}
	}
	return changed
}
