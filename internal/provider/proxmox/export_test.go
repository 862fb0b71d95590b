package proxmox

import (
	"time"

	"devbox/internal/devfile"
	"devbox/internal/provider"
)

// Hasty is Kind with short pauses.
func Hasty(attempts int) provider.Kind {
	kind := Kind
	kind.Configure = func(b *devfile.Block) provider.Config {
		c := configure(b)
		c.limits.backoff, c.limits.maxBackoff = time.Millisecond, 4*time.Millisecond
		c.limits.poll, c.limits.maxPoll = 2*time.Millisecond, 8*time.Millisecond
		c.limits.lock = time.Duration(attempts*attempts) * 10 * time.Millisecond // long where a test allows many attempts
		c.limits.attempts = attempts
		return c
	}
	return kind
}
