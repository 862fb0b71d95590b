package libvirt

import "testing"

func TestOnlyTheGuestsOwnConnectionsCountAsTraffic(t *testing.T) {
	const idle = `Hub -1 (hostnet0):
  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ
  TCP[HOST_FORWARD]  14       127.0.0.1 24130       10.0.2.15    22     0     0
  TCP[SYN_SENT]      21       127.0.0.1 24130       10.0.2.15    22     0     0
`
	if got := guestConnections(idle); got != "" {
		t.Errorf("devbox's own logins count: %q", got)
	}
	lookup := func(left string) string {
		return guestConnections(idle + "  UDP[" + left + " sec]       22       10.0.2.15 41004        10.0.2.3    53     0     0\r\n")
	}
	if lookup("236") == "" || lookup("236") != lookup("230") {
		t.Errorf("a lookup is %q, and later %q", lookup("236"), lookup("230"))
	}
}
