package vagrantfile

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const forwardedPort = "forwarded_port"

// hostPort is a port of the host that a machine has taken.
type hostPort struct {
	number         int
	protocol, bind string
}

func (p hostPort) collides(other hostPort) bool {
	return p.number == other.number && p.protocol == other.protocol &&
		(p.bind == other.bind || p.bind == "0.0.0.0" || other.bind == "0.0.0.0")
}

var portNames = map[int]string{
	22: "ssh", 53: "dns", 80: "http", 443: "https", 3306: "mysql", 5432: "postgres", 6379: "redis", 27017: "mongodb",
}

const loopback = "127.0.0.1"

func (c *converter) convertPorts(m *machine) {
	calls, options := c.networkCalls(m, forwardedPort)
	toldOfLoopback := false
	for i, s := range options {
		at, described := calls[i].At, s.summary()
		if s.take("disabled").isTrue() {
			continue
		}
		guest := c.integer(s.take("guest").value)
		host := s.take("host")
		port := hostPort{c.integer(host.value), strings.ToLower(cmp.Or(s.take("protocol").word(), "tcp")), loopback}
		if guest < 1 || max(guest, port.number) > 65535 || port.protocol != "tcp" && port.protocol != "udp" {
			m.notef(at, "left out: a forwarded port that is not valid (%s)", described)
			continue
		}
		name := cmp.Or(c.reveal(s.take("id").Text), portNames[guest], port.protocol+"-"+strconv.Itoa(guest))
		b := m.add("port", uniqueName(name, "port", func(name string) bool { return m.child("port", name) != nil }))
		b.set("guest", strconv.Itoa(guest))

		bind := s.take("host_ip")
		if address, err := netip.ParseAddr(c.reveal(bind.Text)); err == nil && address.Is4() {
			port.bind = address.String()
		} else if bind.word() != "localhost" && !toldOfLoopback {
			b.notef(at, `ports listen on 127.0.0.1 only; bind = "0.0.0.0" opens one to your network`)
			toldOfLoopback = true
		}
		corrects := s.take("auto_correct").isTrue()
		if slices.ContainsFunc(c.hostPorts, port.collides) {
			b.notef(at, "another machine has the host port %d, so devbox picks a free one", port.number)
		} else if port.number > 0 {
			c.hostPorts = append(c.hostPorts, port)
			if b.set("host", c.number(host.value)); corrects {
				b.notef(at, "left out: auto_correct; without `host`, devbox picks a free port")
			}
		}
		if port.protocol != "tcp" {
			b.set("protocol", quoteLiteral(port.protocol))
		}
		if port.bind != loopback {
			b.set("bind", quoteLiteral(port.bind))
		}
		b.note(s.rest("the port's ")...)
	}
}
