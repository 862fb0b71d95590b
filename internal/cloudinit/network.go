package cloudinit

import (
	"net"
	"strconv"

	"go.yaml.in/yaml/v3"

	"devbox/templates"
)

// Network is a version 2 network configuration, in the subset that cloud-init
// can translate for guests without netplan. It marshals to YAML.
type Network struct {
	Version   int                 `yaml:"version"`
	Ethernets map[string]ethernet `yaml:"ethernets"`
}

type ethernet struct {
	Match struct {
		MAC quoted `yaml:"macaddress"`
	} `yaml:"match"`
	DHCP bool `yaml:"dhcp4"`
	// By default the lease follows the machine-id, which copies of an image may share.
	Identifier  string       `yaml:"dhcp-identifier,omitempty"`
	Optional    bool         `yaml:"optional,omitempty"`
	Addresses   []string     `yaml:"addresses,omitempty"`
	Routes      []route      `yaml:"routes,omitempty"`
	Nameservers *nameservers `yaml:"nameservers,omitempty"`
}

type route struct {
	To     string `yaml:"to"`
	Via    string `yaml:"via"`
	Metric int    `yaml:"metric"`
}

type nameservers struct {
	Addresses []string `yaml:"addresses,omitempty"`
	Search    []string `yaml:"search,omitempty"`
}

// quoted is always written in quotes: to cloud-init's YAML, a bare MAC of digits is a number.
type quoted string

func (q quoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(q)}, nil
}

// Network configures the seed's NICs. The first has the preferred route, and only it holds up the boot.
func (s Seed) Network() Network {
	network := Network{Version: 2, Ethernets: map[string]ethernet{}}
	for i, nic := range s.NICs {
		e := ethernet{Optional: i > 0}
		e.Match.MAC = quoted(nic.MAC)
		if nic.Address.IsValid() {
			e.Addresses = []string{nic.Address.String()}
			if nic.Gateway.IsValid() {
				e.Routes = []route{{To: "0.0.0.0/0", Via: nic.Gateway.String(), Metric: 100 * (i + 1)}}
			}
		} else {
			e.DHCP, e.Identifier = true, "mac"
		}
		if len(nic.DNS)+len(nic.Search) > 0 {
			e.Nameservers = &nameservers{nic.DNS, nic.Search}
		}
		network.Ethernets[label(i)] = e
	}
	return network
}

// label is a NIC's key in the configuration. It is not asked for as the name, since a rename can stall Ubuntu's boot.
func label(i int) string { return "eth" + strconv.Itoa(i) }

// correctNames is the script that brings the NICs up where cloud-init has taken their labels for their names.
func (s Seed) correctNames() string {
	script := templates.Guest("ifupdown")
	for i, nic := range s.NICs {
		if mac, err := net.ParseMAC(nic.MAC); err == nil {
			script += "correct_name " + label(i) + " " + mac.String() + "\n"
		}
	}
	return script
}

// NetworkConfig is Network as text.
func (s Seed) NetworkConfig() ([]byte, error) { return yaml.Marshal(s.Network()) }
