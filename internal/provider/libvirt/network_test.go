package libvirt

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	x "libvirt.org/go/libvirtxml"

	"devbox/internal/state"
)

func TestParseForwards(t *testing.T) {
	const table = "Hub -1 (hostnet0):\r\n" +
		"  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ\r\n" +
		"  TCP[ESTABLISHED]   21       127.0.0.1 20022       10.0.2.15    22     0     0\r\n" +
		"  TCP[HOST_FORWARD]  13       127.0.0.1 20022       10.0.2.15    22     0     0\r\n" +
		"  UDP[236 sec]       22       10.0.2.15 41000        10.0.2.3    53     0     0\r\n" +
		"  UDP[HOST_FORWARD] 114               *  5353       10.0.2.15    53     0     0\r\n"
	got := parseForwards(table)
	if want := []state.Port{
		{Protocol: "tcp", Bind: loopback, Host: 20022, Guest: 22}, {Protocol: "udp", Bind: netip.IPv4Unspecified(), Host: 5353, Guest: 53},
	}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestTwoPortsToOneGuestPortKeepTheirOwnForwards(t *testing.T) {
	at := func(host int) state.Port { return state.Port{Protocol: "tcp", Bind: loopback, Guest: 80, Host: host} }
	f := &forwarder{unclaimed: []state.Port{at(20001), at(20002), at(8080)}}
	for _, test := range []struct{ asked, last, want int }{{0, 20002, 20002}, {0, 0, 20001}, {0, 0, 0}, {8080, 0, 8080}} {
		if got := f.claim(at(test.asked), test.last); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestParseRoutes(t *testing.T) {
	const table = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n" +
		"eth0\t00000000\t0101A8C0\t0003\t0\t0\t100\t00000000\t0\t0\t0   \n" +
		"tun0\t00000080\t0100080A\t0003\t0\t0\t0\t00000080\t0\t0\t0\n" +
		"tun0\t0000000A\t0100080A\t0003\t0\t0\t0\t000000FF\t0\t0\t0\n" +
		"eth0\t0004A8C0\t00000000\t0001\t0\t0\t100\t00FCFFFF\t0\t0\t0\n" +
		"br-1\t090011AC\t00000000\t0005\t0\t0\t0\tFFFFFFFF\t0\t0\t0\n" +
		"Last login: yesterday\n"
	want := []route{
		{"tun0", netip.MustParsePrefix("10.0.0.0/8")}, {"eth0", netip.MustParsePrefix("192.168.4.0/22")}, {"br-1", netip.MustParsePrefix("172.17.0.9/32")},
	}
	if got := parseRoutes(table); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestSubnetsOf(t *testing.T) {
	var def x.Network
	must(t, def.Unmarshal(`<network>
		<ip address="192.168.122.1" netmask="255.255.255.0"/>
		<ip family="ipv6" address="fd00::1" prefix="64"/>
		<ip address="10.66.5.1" prefix="22"/>
	</network>`))
	if got := fmt.Sprint(subnetsOf(&def)); got != "[192.168.122.0/24 10.66.4.0/22]" {
		t.Errorf("got %s", got)
	}
}
