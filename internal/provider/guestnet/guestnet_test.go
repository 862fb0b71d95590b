package guestnet

import (
	"net/netip"
	"testing"
)

func TestChoosingAnAddress(t *testing.T) {
	var r Reported
	for _, text := range []string{"169.254.3.4", "fe80::1%eth0", "fe80::1", "127.0.0.1", "0.0.0.0", "224.0.0.1", "2001:db8::1", "\x1b[2J", ""} {
		r.Add(text, 16)
	}
	r.Add("10.0.0.99", 32)
	r.Add("192.168.122.5", 24)
	r.Add("10.0.0.7", 22)
	r.Add("10.0.0.7", 0)
	gateway := []netip.Addr{netip.MustParseAddr("10.0.3.1")}
	for want, got := range map[string]Reported{
		"192.168.122.5, 10.0.0.7, 10.0.0.99": r.Usable(netip.Prefix{}),
		"10.0.0.7, 10.0.0.99":                r.Usable(netip.MustParsePrefix("10.0.0.0/22")),
		"10.0.0.7":                           r.Usable(netip.Prefix{}).Routed(gateway),
		"no address":                         r.Usable(netip.MustParsePrefix("172.16.0.0/12")),
	} {
		if got.String() != want {
			t.Errorf("got %s; want %s", got, want)
		}
	}
}
