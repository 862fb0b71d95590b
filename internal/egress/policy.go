// Package egress decides what a fenced guest may reach, and keeps the list of what it has asked for.
package egress

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"

	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// The addresses at which a guest finds the user's computer and its name server, with a fence or without.
var (
	HostAddress = netip.AddrFrom4([4]byte{10, 0, 2, 2})
	NameServer  = netip.AddrFrom4([4]byte{10, 0, 2, 3})
)

// A fenced guest has one more interface, which leads to its gateway. Few and large frames spare an emulated guest most of its work.
const (
	MAC = "52:54:00:de:b0:02"
	MTU = 32000
)

// GuestAddress is that of its first interface, where its servers listen.
var GuestAddress = netip.AddrFrom4([4]byte{10, 0, 2, 15})

const (
	// MostEntries bounds an allow list.
	MostEntries = 1000
	// AllButThisComputer is the entry of `run --box`, which no user can write.
	AllButThisComputer = "all but this computer"

	localhost = "localhost"
	anyName   = "*"
)

// rule is one entry. It has a name or a range, and a port of zero is every port.
type rule struct {
	name      string
	addresses netip.Prefix
	port      uint16
}

func (r rule) String() string {
	host := r.name
	if r.addresses.IsSingleIP() {
		host = r.addresses.Addr().String()
	} else if r.addresses.IsValid() {
		host = r.addresses.String()
	}
	if r.port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(r.port)))
}

func (r rule) hasName(name string) bool {
	below, isWildcard := strings.CutPrefix(r.name, anyName)
	return name != "" && (r.name == name || isWildcard && strings.HasSuffix(name, below))
}

// Normalize returns an entry that a user has written in its one usual form, or says what is wrong with it.
func Normalize(entry string) (string, error) {
	r, err := parseRule(strings.TrimSpace(entry))
	return r.String(), err
}

const entryHint = `write a name, "*.NAME", an address or a range, with or without ":PORT"; or "localhost:PORT", or "*".`

// validName has a letter in its last part, which tells it from a mistyped address.
var validName = lazy.Regexp(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]*[a-z][a-z0-9_-]*$`)

// IsName reports whether a text in lower case is fit to be looked up, and to be shown.
func IsName(name string) bool { return len(name) <= 253 && validName().MatchString(name) }

func parseRule(entry string) (r rule, err error) {
	if _, rest, isURL := strings.Cut(entry, "://"); isURL {
		host, _, _ := strings.Cut(rest, "/")
		return r, ui.Errorf("an entry is a host, not a URL").WithHint("write %q.", host[strings.LastIndex(host, "@")+1:])
	}
	host := strings.TrimSuffix(strings.TrimPrefix(entry, "["), "]")
	if before, port, err := net.SplitHostPort(entry); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return r, ui.Errorf("%q does not end in a port from 1 to 65535", entry).WithHint(entryHint)
		}
		host, r.port = before, uint16(number)
	}
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		r.addresses = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
	} else if addresses, err := netip.ParsePrefix(host); err == nil {
		r.addresses = addresses.Masked()
	} else if r.name = parseName(host); r.name == "" {
		return r, ui.Errorf("%q is neither a host's name nor an address", entry).WithHint(entryHint)
	}
	isHere := r.addresses.Addr().IsLoopback() || r.addresses.IsSingleIP() && r.addresses.Addr() == HostAddress
	if isHere || r.name == localhost && r.port == 0 {
		return r, ui.Errorf("%q is this computer, which is allowed one port at a time", entry).
			WithHint(`write "localhost:PORT". The guest reaches it at %s.`, HostAddress)
	}
	return r, nil
}

// parseName returns "" for a text that is none.
func parseName(text string) string {
	if text == anyName {
		return text
	}
	name, isWildcard := strings.CutPrefix(strings.TrimSuffix(text, "."), "*.")
	name, err := idna.Punycode.ToASCII(strings.ToLower(name))
	switch {
	case err != nil || !IsName(name):
		return ""
	case isWildcard:
		return "*." + name
	}
	return name
}

// Policy is an allow list. The zero value allows nothing.
type Policy struct {
	rules     []rule
	allOthers bool
}

// NewPolicy passes over an entry that is not valid, and so allows less.
func NewPolicy(entries []string) Policy {
	p := Policy{allOthers: slices.Contains(entries, AllButThisComputer)}
	for _, entry := range entries {
		if r, err := parseRule(entry); err == nil {
			p.rules = append(p.rules, r)
		}
	}
	return p
}

// MayLookUp reports whether a name may be sent to a name server. That is a way out in itself.
func (p Policy) MayLookUp(name string) bool {
	return name != localhost && (p.allOthers || slices.ContainsFunc(p.rules, func(r rule) bool { return r.hasName(name) }))
}

// Target is where a guest wants to go.
type Target struct {
	Address netip.Addr
	Kind    Kind
	// Port is zero for a lookup, which asks whether any port would do.
	Port uint16
	// Names are those that it has been given this address for.
	Names []string
}

// Allows decides.
func (p Policy) Allows(t Target) bool {
	if p.allOthers && (t.Kind == Public || t.Kind == Private) {
		return true
	}
	return slices.ContainsFunc(p.rules, func(r rule) bool {
		switch {
		case r.port != 0 && t.Port != 0 && r.port != t.Port, t.Kind == Nowhere:
			return false
		case t.Kind == Loopback || r.name == localhost:
			return t.Kind == Loopback && r.name == localhost && t.Port != 0
		case r.addresses.IsValid(): // a wide range does not take in a cloud's metadata service
			return r.addresses.Contains(t.Address) && (t.Kind != LinkLocal || isLinkLocal(r.addresses))
		}
		return t.Kind == Public && (r.name == anyName || slices.ContainsFunc(t.Names, r.hasName))
	})
}

// Entry is the narrowest that would allow a target, or "" if none would.
func (t Target) Entry() string {
	switch {
	case t.Kind == Nowhere, t.Kind == Loopback && t.Port == 0:
		return ""
	case t.Kind == Loopback:
		return rule{name: localhost, port: t.Port}.String()
	case t.Kind == Public && len(t.Names) > 0:
		return rule{name: t.Names[0], port: t.Port}.String()
	}
	return rule{addresses: netip.PrefixFrom(t.Address, t.Address.BitLen()), port: t.Port}.String()
}
