package proxmox

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"devbox/internal/ui"
)

// failure is an error of the API. The same text can come as a reply or as a task's exit status.
type failure struct {
	status int // an HTTP status, or one of the two below
	text   string
}

const (
	inTask  = 0
	noReply = -1
)

func (f *failure) Error() string { return "Proxmox: " + f.text }

// failed makes a failure, with the token's secret struck out in case something on the way echoes it.
func (s *session) failed(status int, text string) *failure {
	return &failure{status, strings.Join(strings.Fields(strings.ReplaceAll(text, s.token.secret, "[secret]")), " ")}
}

// explain turns the error of a request into a failure, with a hint where there is a usual cause.
func (s *session) explain(err error) error {
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return ui.Errorf("the certificate of %s is not trusted: %w", s.endpoint, unverified.Err).
			WithHint(`copy /etc/pve/pve-root-ca.pem from a node and name it in ca_file of provider "proxmox", or set insecure = true.`)
	}
	refused, ok := errors.AsType[*failure](err)
	if !ok {
		return ui.Errorf("%w", s.failed(noReply, "no answer from "+s.endpoint+": "+ui.NetworkCause(err).Error())).
			WithHint("check the url, and that this host can reach it.")
	}
	return s.withHint(refused)
}

func (s *session) refusal(response *http.Response) *failure {
	var reply struct {
		Message string
		Errors  params
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply) // a proxy's is no JSON
	text := reply.Message
	if text == "" { // before 2025 the body had no message
		_, text, _ = strings.Cut(response.Status, " ")
	}
	for _, field := range slices.Sorted(maps.Keys(reply.Errors)) {
		text += " " + field + ": " + reply.Errors[field]
	}
	return s.failed(response.StatusCode, text)
}

func (s *session) withHint(f *failure) error {
	switch {
	case f.status == http.StatusUnauthorized:
		return ui.Errorf("%w", f).WithHint("check the secret of token %s, and that it has not expired.", s.token.id)
	case forbidden(f):
		return ui.Errorf("%w", f).WithHint("grant that privilege to token %s and to its user; `devbox doctor` lists what is missing.", s.token.id)
	}
	return f
}

// says reports whether err is a failure whose text holds all the phrases.
func says(err error, phrases ...string) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(f.text, phrase) })
}

func hasStatus(err error, statuses ...int) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && slices.Contains(statuses, f.status)
}

// forbidden reports a missing privilege. Some are checked only inside the task.
func forbidden(err error) bool {
	return hasStatus(err, http.StatusForbidden) || says(err, "Permission check failed")
}

func denied(err error) bool { return hasStatus(err, http.StatusUnauthorized) || forbidden(err) }

// vanished reports that the VM asked for is not on that node. Proxmox says so with a 500.
func vanished(err error) bool { return says(err, "Configuration file", "does not exist") }

// lasting reports a task that failed for what it found, and not for a lock, a privilege or a lost reply.
func lasting(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.status == inTask && !denied(f) && (classify(f) == final || classify(f) == lagging)
}

// verdict is what to do about an error.
type verdict int

const (
	final     verdict = iota // repeating cannot help
	busy                     // nothing was done: repeat
	uncertain                // it may have been done: look, then repeat
	badID                    // when making a VM, take another id; otherwise repeat
	locked                   // wait for the VM's lock to clear
	lagging                  // a new volume is not yet visible
)

// classify goes by the text, since Proxmox answers 500 to nearly everything.
func classify(err error) verdict {
	f, ok := errors.AsType[*failure](err)
	if _, spent := errors.AsType[*exhausted](err); !ok || spent {
		return final
	}
	switch {
	case f.status == noReply, f.status >= 502 && f.status <= 504, f.status >= 590:
		return uncertain
	case f.status != inTask && f.status != http.StatusInternalServerError, says(f, "not supported"), says(f, "not allowed"):
		return final
	case says(f, "got no worker upid"), says(f, "Request cancelled"), says(f, "unexpected status"): //nolint:misspell // As it arrives.
		return uncertain
	case says(f, "config file already exists"), says(f, "VM ", "already exists"), says(f, "-locked command timed out"),
		says(f, "disk image", "already exists"), says(f, "unable to create image", "No such file or directory"):
		return badID
	case says(f, "can't lock file", "got timeout"), says(f, "got lock request timeout"), says(f, "checksum mismatch", "other user"),
		says(f, "detected modified configuration"):
		return busy
	case says(f, "already running"), says(f, "is running - destroy failed"), vanished(f): // the VM changed since the step looked
		return busy
	case says(f, "qemu-img", "resize", "got timeout"): // it has ten seconds, on a storage that clones keep busy
		return busy
	case says(f, "is locked ("):
		return locked
	case says(f, "volume", "does not exist"):
		return lagging
	}
	return final
}
