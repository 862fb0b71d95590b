package guest

import (
	"context"

	"devbox/internal/state"
)

// Handover makes a copy of a shared checkpoint a machine of its own. That accepts no key that anyone has, so this
// reaches it through its seed: the agent in its memory runs it, or else cloud-init as it boots.
type Handover struct {
	// Saved is the public key of the machine that was saved, and Own that of the copy.
	Saved, Own string
	// HostKey is served beside those in the image, which the lab's other machines may know it by.
	HostKey state.Key
}

func (h Handover) script() *script {
	return newScript("login", "handover").
		line(Words("hand_over", keyText(h.Saved), keyText(h.Own), h.HostKey.Private, h.HostKey.Public) + " " + allKeyFiles)
}

// Script does nothing the second time.
func (h Handover) Script() string { return h.script().String() }

// Message is the bytes to write over the start of the copy's seed disk.
func (h Handover) Message() ([]byte, error) { return h.script().identityMessage() }

// AddHostKey is the part of a Handover that a guest with no seed gets after its first login.
func AddHostKey(ctx context.Context, r Runner, key state.Key) error {
	return newScript("login", "handover").call("add_host_key", key.Private, key.Public).call("sync").
		run(ctx, r, true, "installing the host key")
}
