package egress

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"devbox/internal/ui"
)

func TestEntriesAsPeopleTypeThem(t *testing.T) {
	for written, want := range map[string]string{
		"GitHub.com.\r": "github.com", "*.Example.org:443": "*.example.org:443", "bücher.example": "xn--bcher-kva.example",
		"10.1.2.3/16": "10.1.0.0/16", "10.1.2.3:53": "10.1.2.3:53", "[2001:DB8::1]:443": "[2001:db8::1]:443", "2001:db8::/32": "2001:db8::/32",
		"::ffff:10.1.2.3": "10.1.2.3", "LOCALHOST:9003": "localhost:9003", "*": "*", "*:443": "*:443", "db": "db",
	} {
		if got, err := Normalize(written); got != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", written, got, err, want)
		}
	}
	for written, says := range map[string]string{
		"https://me:hunter22@github.com/x": `write "github.com"`, "github.com/x": "neither", "": "neither", "10.1.0": "neither",
		"*github.com": "neither", "a.*.com": "neither", "a b": "neither", "fe80::1%eth0": "neither", AllButThisComputer: "neither",
		"github.com:https": "port", "github.com:0": "port", "github.com:65536": "port",
		"localhost": "localhost:PORT", "127.0.0.1:80": "localhost:PORT", "10.0.2.2:80": "localhost:PORT", "[::1]:80": "localhost:PORT",
	} {
		_, err := Normalize(written)
		if text := fmt.Sprint(err, ui.HintOf(err)); err == nil || !strings.Contains(text, says) || strings.Contains(text, "hunter22") {
			t.Errorf("%q: got %s, want %q", written, text, says)
		}
	}
}

// Nothing is sent here, so link-local addresses can be tried too.
func TestWhatEachEntryAllows(t *testing.T) {
	here := Computer(prefixes("198.51.100.7/32", "192.168.1.5/32", "10.66.1.0/24", "2001:db8:1::5/128"))
	targets := map[string]string{
		"public": "203.0.113.1:443", "named": "a.example.org=203.0.113.1:443", "ssh": "a.example.org=203.0.113.1:22",
		"apex": "example.org=203.0.113.2:443", "lookalike": "badexample.org=203.0.113.3:443", "six": "a.example.org=[2001:db8::1]:443",
		"rebound": "a.example.org=192.168.1.9:443", "lan": "192.168.1.9:443", "cgnat": "100.64.0.1:443", "lan6": "[fd00::9]:443",
		"host": "192.168.1.5:443", "host-public": "a.example.org=198.51.100.7:443", "host6": "[2001:db8:1::5]:443", "vm": "10.66.1.100:443",
		"loopback": "10.0.2.2:9003", "other-port": "10.0.2.2:22", "metadata": "a.example.org=169.254.169.254:443",
		"metadata6": "[fd00:ec2::254]:443", "link6": "[fe80::1]:443", "nat64-metadata": "[64:ff9b::a9fe:a9fe]:443",
		"nat64-loopback": "[64:ff9b::a00:202]:9003", "forged": "a.example.org=127.0.0.1:9003", "forged6": "[::1]:9003",
		"mapped": "[::ffff:127.0.0.1]:9003", "zero": "0.0.0.0:9003", "broadcast": "255.255.255.255:443", "multicast": "224.0.0.1:443",
	}
	for entry, allowed := range map[string]string{
		"":                  "",
		"a.example.org":     "named ssh six",
		"a.example.org:443": "named six",
		"*.example.org":     "named ssh six",
		"example.org":       "apex",
		"*":                 "public named ssh apex lookalike six",
		"*:22":              "ssh",
		"192.168.1.9":       "rebound lan",
		"10.0.0.0/8":        "vm",
		"0.0.0.0/0":         "public named ssh apex lookalike rebound lan cgnat host host-public vm",
		"::/0":              "six lan6 host6",
		"169.254.169.254":   "metadata",
		"localhost:9003":    "loopback",
		AllButThisComputer:  "public named ssh apex lookalike six rebound lan cgnat lan6",
	} {
		for title, text := range targets {
			var target Target
			if name, rest, isNamed := strings.Cut(text, "="); isNamed {
				target.Names, text = []string{name}, rest
			}
			address := netip.MustParseAddrPort(text)
			target.Address, target.Port, target.Kind = address.Addr().Unmap(), address.Port(), here.KindOf(address.Addr())
			if got, want := NewPolicy([]string{entry}).Allows(target), strings.Contains(" "+allowed+" ", " "+title+" "); got != want {
				t.Errorf("%q allows %s: %t, want %t", entry, title, got, want)
			}
			if hint := target.Entry(); hint != "" && title != "nat64-metadata" && !NewPolicy([]string{hint}).Allows(target) {
				t.Errorf("%q would not allow %s", hint, title)
			}
		}
	}
}

func TestALogKeepsTheLatest(t *testing.T) {
	log := OpenLog("testdata/egress-1.json")
	if r := log.requests[0]; r.Title() != "github.com:443" || r.Count != 3 || r.Entry != "github.com:443" {
		t.Fatalf("the frozen sample gives %+v", r)
	}
	for i := range 2 * MostRequests {
		log.Add(Request{Host: fmt.Sprint("host", i), Protocol: "dns"})
		log.Add(Request{Host: "github.com", Port: 443, Protocol: "tcp"})
	}
	if last := log.requests[len(log.requests)-1]; len(log.requests) != MostRequests || last.Count != 3+2*MostRequests {
		t.Errorf("it has %d, and the last is %+v", len(log.requests), last)
	}
}
