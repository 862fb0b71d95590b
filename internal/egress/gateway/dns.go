package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"devbox/internal/egress"
)

// The guest's queries never leave as they are. The gateway looks an allowed name up itself, and writes its own answer.
const (
	dnsPort = 53
	// mostLookups bounds those in progress, and mostNames the pairs of a name and an address that are remembered.
	mostLookups, mostNames = 64, 4096
	// mostAnswers fit the datagram that every resolver takes.
	mostAnswers = 12
	lookupLimit = 10 * time.Second
	// timeToLive is short, since a gateway that is started anew knows no name.
	timeToLive = 5
	// queryIdle is how long a guest's port is listened to for more queries. A resolver sends those for A and AAAA together.
	queryIdle = 20 * time.Millisecond
)

// nameTable remembers which names the guest has been given an address for. The oldest pair makes room.
type nameTable struct {
	mu    sync.Mutex
	pairs []namePair
}

type namePair struct {
	name    string
	address netip.Addr
}

func (t *nameTable) add(pair namePair) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pairs = append(slices.DeleteFunc(t.pairs, func(old namePair) bool { return old == pair }), pair)
	t.pairs = slices.Delete(t.pairs, 0, max(len(t.pairs)-mostNames, 0))
}

// of returns the latest first.
func (t *nameTable) of(address netip.Addr) (names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, pair := range slices.Backward(t.pairs) {
		if pair.address == address {
			names = append(names, pair.name)
		}
	}
	return names
}

func (g *Gateway) takeQuery(ctx context.Context, id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	select {
	case g.lookups <- struct{}{}:
	default:
		return true // the guest asks again
	}
	conn := g.acceptUDP(id, packet)
	go func() {
		defer func() { <-g.lookups }()
		if conn == nil {
			return
		}
		defer func() { _ = conn.Close() }()
		query := make([]byte, 512)
		for n, err := conn.Read(query); err == nil; n, err = conn.Read(query) {
			if answer := g.answer(ctx, query[:n]); answer != nil {
				_, _ = conn.Write(answer) // any datagram may be lost
			}
			_ = conn.SetReadDeadline(time.Now().Add(queryIdle))
		}
	}()
	return true
}

// answer returns nil for what is no query.
func (g *Gateway) answer(ctx context.Context, query []byte) []byte {
	var parser dns.Parser
	asked, err := parser.Start(query)
	if err != nil || asked.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	reply := dns.Message{
		Header:    dns.Header{ID: asked.ID, Response: true, RecursionDesired: asked.RecursionDesired, RecursionAvailable: true},
		Questions: []dns.Question{question},
	}
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	bodies, err := g.lookUp(ctx, strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")), question.Type)
	if missing, ok := errors.AsType[*net.DNSError](err); errors.Is(err, errRefused) || ok && missing.IsNotFound {
		reply.RCode = dns.RCodeNameError
	} else if err != nil {
		reply.RCode = dns.RCodeServerFailure
	}
	for _, body := range bodies[:min(len(bodies), mostAnswers)] {
		reply.Answers = append(reply.Answers, dns.Resource{Header: dns.ResourceHeader{Name: question.Name, Class: dns.ClassINET, TTL: timeToLive}, Body: body})
	}
	packed, _ := reply.Pack() // then there is no answer
	return packed
}

var errRefused = errors.New("the name is refused")

func (g *Gateway) lookUp(ctx context.Context, name string, kind dns.Type) ([]dns.ResourceBody, error) {
	isAddress, policy := kind == dns.TypeA || kind == dns.TypeAAAA, g.Settings().Policy
	switch {
	case !egress.IsName(name):
		return nil, errRefused
	case !policy.MayLookUp(name):
		if isAddress { // programs ask for the other kinds unbidden, and do without
			g.Log.Add(egress.Request{Host: name, Protocol: "dns", Entry: name})
		}
		return nil, errRefused
	case isAddress:
		return g.addresses(ctx, policy, name, kind)
	}
	bodies, err := g.records(ctx, name+".", kind)
	if missing, ok := errors.AsType[*net.DNSError](err); ok && missing.IsNotFound {
		return nil, nil // the name may have records of another kind
	}
	return bodies, err
}

// addresses leaves out those that the guest may not reach.
func (g *Gateway) addresses(ctx context.Context, policy egress.Policy, name string, kind dns.Type) (bodies []dns.ResourceBody, err error) {
	// Without the dot, this computer's search domains could lead to a name that is not allowed.
	found, err := g.Resolver.LookupNetIP(ctx, "ip", name+".")
	if err != nil {
		return nil, err
	}
	refusal := egress.Request{Host: name, Protocol: "dns"}
	reachable := false
	for _, address := range found {
		target := egress.Target{Address: address.Unmap(), Kind: g.kindOf(address), Names: []string{name}}
		if !policy.Allows(target) {
			refusal.Reason, refusal.Entry = "it leads to "+target.Address.String()+", which is not public", target.Entry()
			continue
		}
		reachable = true
		switch {
		case len(bodies) == mostAnswers || target.Address.Is4() != (kind == dns.TypeA):
			continue
		case kind == dns.TypeA:
			bodies = append(bodies, &dns.AResource{A: address.As4()})
		default:
			bodies = append(bodies, &dns.AAAAResource{AAAA: address.As16()})
		}
		g.names.add(namePair{name, target.Address})
	}
	if !reachable {
		g.Log.Add(refusal)
		return nil, errRefused
	}
	return bodies, nil
}

// records answers for the other kinds that programs need.
func (g *Gateway) records(ctx context.Context, name string, kind dns.Type) (bodies []dns.ResourceBody, err error) {
	nameOf := func(text string) dns.Name {
		name, _ := dns.NewName(text) // the resolver has checked it
		return name
	}
	switch kind {
	case dns.TypeTXT:
		texts, err := g.Resolver.LookupTXT(ctx, name)
		for _, text := range texts {
			var body dns.TXTResource
			for part := range slices.Chunk([]byte(text), 255) {
				body.TXT = append(body.TXT, string(part))
			}
			bodies = append(bodies, &body)
		}
		return bodies, err
	case dns.TypeMX:
		servers, err := g.Resolver.LookupMX(ctx, name)
		for _, s := range servers {
			bodies = append(bodies, &dns.MXResource{Pref: s.Pref, MX: nameOf(s.Host)})
		}
		return bodies, err
	case dns.TypeSRV:
		_, servers, err := g.Resolver.LookupSRV(ctx, "", "", name)
		for _, s := range servers {
			bodies = append(bodies, &dns.SRVResource{Priority: s.Priority, Weight: s.Weight, Port: s.Port, Target: nameOf(s.Target)})
		}
		return bodies, err
	default:
		return nil, nil
	}
}
